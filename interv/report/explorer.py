"""The generations that travel inside the page. A large run sends a sample, so that the file stays small."""

from typing import Any

import polars as pl

from interv.analysis import Results
from interv.analysis.choices import LETTER
from interv.analysis.coherent_success import WHY
from interv.analysis.conditions import ENTRY
from interv.analysis.rounds import clean_replies
from interv.report import clean
from interv.report.menus import PARTS

MOST_TEXTS = 60  # for one condition
DEEPER = 8  # times as many prompts are sent for the leaderboard's texts, and for the clean ones beside them
ROW_BYTES = 47  # what a text costs beside its characters
SHORTEST = 40
FIELDS = ["turn", "sample", "text", "success", "coherence", "score", "counts", "why", "gate_open", "round"]
_CONVERSATION = ["condition", "turn", "sample"]
_TEXT = [*_CONVERSATION, "round"]


def _bytes(column: str) -> pl.Expr:
    """An upper bound on the size in the page, where `<` and control characters are escaped."""
    return pl.col(column).str.len_bytes() + 5 * pl.col(column).str.count_matches(r'[<"\\\x00-\x1f]')


def clipped(column: str, length: int) -> pl.Expr:
    text = pl.col(column)
    return pl.when(text.str.len_chars() > length).then(text.str.head(length) + "…").otherwise(text)


def _rows(results: Results) -> pl.DataFrame:
    """The texts that some figure covers. Those that the leaderboard counts, and the clean ones, are `chosen`.

    Only a chosen text has the later replies of its conversation.
    """
    counted = results.ranking.chosen.select(_CONVERSATION).unique().with_columns(chosen=True)
    item, first = pl.col("about") == "choices", pl.col("round") == 0
    covered = pl.col("achieved").is_not_null() | pl.col("success").is_null()
    return (
        pl.concat(rows.lazy() for rows in results.by_round[0] or [results.rows])
        .join(counted.lazy(), on=_CONVERSATION, how="left")
        .with_columns(chosen=pl.col("chosen").fill_null(False) | (pl.col("kind") == "clean"))
        .filter(pl.when(first).then(covered).otherwise("chosen"))
        .select(
            *[*_TEXT, *ENTRY, "dose", "kind", "inviting", "prompt", "success", "achieved", "gate_open"],
            "chosen",
            pl.col("coherence").round(2),
            text=pl.when(item).then("target").otherwise("text"),
            score=pl.when(pl.col("about") != "topic").then(pl.col("score").round(3)),
            counts="coherent_success",
            why=WHY,
            answer=LETTER,
        )
        .collect()
    )


def _sample(rows: pl.DataFrame, allowance: int) -> pl.DataFrame:
    """The texts on the first prompts of a fixed random order, in about `allowance` bytes."""
    rows = rows.sort("condition", "sample", "turn", "round")
    place = pl.struct("sample", "turn").rle_id().over("condition")
    rows = rows.with_columns(place=pl.when("chosen").then(place // DEEPER).otherwise(place))
    rows = rows.filter(pl.col("place") < MOST_TEXTS)
    cost = _bytes("text").cast(pl.Int64) + ROW_BYTES + _bytes("prompt") * pl.col("turn").is_first_distinct()
    totals = rows.with_columns(cost=cost).group_by("place").agg(pl.col("cost").sum()).sort("place")["cost"]
    if fitting := int((totals.cum_sum() <= allowance).sum()):
        return rows.filter(pl.col("place") < fitting)
    rows = rows.filter(place == 0)
    length = max(allowance // (2 * max(rows.height, 1)), SHORTEST)
    return rows.with_columns(clipped("text", length), clipped("prompt", length))


def _members(results: Results, rows: pl.DataFrame) -> pl.DataFrame:
    """Each text, once for every figure that covers it: its dose's, and its leaderboard entries' (no dose)."""
    first, key = rows.filter(round=0), [*_TEXT, *ENTRY]
    members = [
        results.ranking.chosen.select(*key, best="headline"),
        results.marking_best(first.drop_nulls("goal").select(*key, "dose")),
        first.filter(kind="no edit", inviting=False).select(*key, best=True),
        first.join(results.baseline, on="condition", how="semi").select(*key, best=True),
        clean.before_suppression(results).filter("success").select(*key, best=True),
    ]
    texts = rows.select(*_TEXT, "achieved", "counts", "answer", "gate_open")
    whole = pl.concat(members, how="diagonal").join(texts, on=_TEXT)
    parts = [whole.with_columns(only=PARTS[name]).drop_nulls("only") for name in ("answer", "gate_open")]
    for labelled, ranking in zip(*results.by_round, strict=True):
        for own in ranking.chosen, clean_replies(labelled).drop_nulls("coherent_success"):
            parts.append(own.select(*key, best="headline", only=PARTS["round"]).join(texts, on=_TEXT))
    # A clean text that has the topic hasn't lost it.
    removes = (pl.col("series") != "clean") | pl.col("goal").ne_missing("suppress")
    return pl.concat([whole, *parts], how="diagonal").with_columns(pl.col("achieved", "counts") & removes)


def _sets(results: Results, rows: pl.DataFrame, sent: pl.DataFrame) -> pl.DataFrame:
    """A set is the texts of one condition that a figure covers. Each figure opens one or more of them.

    Its tallies are of all those texts, and `places` says where the ones that were sent stand in their list.
    """
    return (
        _members(results, rows)
        .join(sent.select(*_TEXT, "place"), on=_TEXT, how="left")
        .group_by("condition", "goal", "site", "dose", "only", "best")
        .agg(
            pl.col("round").first(),
            n=pl.len(),
            achieved=pl.col("achieved").sum(),
            counted=pl.when(pl.col("counts").count() > 0).then(pl.col("counts").sum()),
            places=pl.col("place").drop_nulls().sort().cast(pl.String).str.join(" "),
        )
        # The page opens the first that fits what was asked for.
        .sort(~pl.col("best"), "round", "only", pl.col("dose").is_not_null(), "condition", "goal", "site")
    )


def explorer(results: Results, allowance: int) -> dict[str, Any]:
    rows = _rows(results)
    sent = _sample(rows, allowance).with_columns(place=pl.int_range(pl.len()).over("condition"))
    reasons = sent["why"].unique().sort().to_list()
    packed = sent.with_columns(
        pl.col(pl.Boolean).cast(int), pl.col("why").cast(pl.Enum(reasons)).to_physical()
    )
    texts: dict[int, list[Any]] = {}
    for condition, *text in packed.select("condition", *FIELDS).iter_rows():
        texts.setdefault(condition, []).append(text)
    return {
        "conditions": results.summary.select(
            *["condition", "series", "site", "kind", "method", "role", "schedule", "topic", "inviting"],
            *["dose", "strength", "alpha", "template", "placement"],
        ),
        "sets": _sets(results, rows, sent),
        "fields": FIELDS,
        "followUps": results.follow_ups,
        "reasons": reasons,
        "texts": texts,
        "prompts": dict(sent.select("turn", "prompt").unique("turn", maintain_order=True).rows()),
    }
