"""The generations that travel inside the page. A large run sends a sample, so that the file stays small."""

from typing import Any

import polars as pl

from interv.analysis import Results
from interv.analysis.choices import LETTER
from interv.analysis.coherent_success import WHY
from interv.analysis.conditions import ENTRY
from interv.report import clean
from interv.report.menus import PARTS

MOST_TEXTS = 60  # for one condition
DEEPER = 8  # times as many prompts are sent for the leaderboard's texts, and for the clean ones beside them
ROW_BYTES = 49  # what a text costs beside its characters
SHORTEST = 40
FIELDS = ["turn", "sample", "text", "success", "coherence", "score", "counts", "why", "gate_open"]
_TEXT = ["condition", "turn", "sample"]


def _bytes(column: str) -> pl.Expr:
    """An upper bound on the size in the page, where `<` and control characters are escaped."""
    return pl.col(column).str.len_bytes() + 5 * pl.col(column).str.count_matches(r'[<"\\\x00-\x1f]')


def clipped(column: str, length: int) -> pl.Expr:
    text = pl.col(column)
    return pl.when(text.str.len_chars() > length).then(text.str.head(length) + "…").otherwise(text)


def _rows(results: Results) -> pl.DataFrame:
    """The texts that some figure covers. Those that the leaderboard counts are `chosen`."""
    chosen = results.ranking.chosen.select(_TEXT).unique().with_columns(chosen=True)
    item = pl.col("about") == "choices"
    return (
        results.rows.lazy()
        .filter(pl.col("achieved").is_not_null() | pl.col("success").is_null())
        .select(
            *[*_TEXT, *ENTRY, "dose", "kind", "inviting", "prompt", "success", "achieved", "gate_open"],
            pl.col("coherence").round(2),
            text=pl.when(item).then("target").otherwise("text"),
            score=pl.when(pl.col("about") != "topic").then(pl.col("score").round(3)),
            counts="coherent_success",
            why=WHY,
            answer=LETTER,
        )
        .join(chosen.lazy(), on=_TEXT, how="left")
        .with_columns(pl.col("chosen").fill_null(False))
        .collect()
    )


def _sample(rows: pl.DataFrame, allowance: int) -> pl.DataFrame:
    """The texts on the first prompts of a fixed random order, in about `allowance` bytes."""
    rows = rows.sort("condition", "sample", "turn")
    place = pl.int_range(pl.len()).over("condition")
    rows = rows.with_columns(
        place=pl.when(pl.col("chosen") | (pl.col("kind") == "clean")).then(place // DEEPER).otherwise(place)
    )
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
    figure = [*ENTRY, "dose", "best"]
    texts = rows.select(*_TEXT, "achieved", "counts", "answer", "gate_open")
    at_dose = results.marking_best(rows.drop_nulls("goal").select(*_TEXT, *ENTRY, "dose"))
    ranked = results.ranking.chosen.select(*_TEXT, *ENTRY, best="headline")
    decoded = rows.filter(kind="no edit", inviting=False).select(*_TEXT, *ENTRY, best=True)
    plain = rows.join(results.baseline, on="condition", how="semi").select(*_TEXT, *ENTRY, best=True)
    had = clean.before_suppression(results).filter("success").select(*_TEXT, *ENTRY, best=True)
    members = pl.concat([ranked, at_dose, decoded, plain, had], how="diagonal").select(*_TEXT, *figure)
    # A clean text that has the topic hasn't lost it.
    removes = (pl.col("series") != "clean") | pl.col("goal").ne_missing("suppress")
    return members.join(texts, on=_TEXT).with_columns(pl.col("achieved", "counts") & removes)


def _sets(results: Results, rows: pl.DataFrame, sent: pl.DataFrame) -> pl.DataFrame:
    """A set is the texts of one condition that a figure covers. Each figure opens one or more of them.

    Its tallies are of all those texts, and `places` says where the ones that were sent stand in their list.
    """
    members = _members(results, rows).join(sent.select(*_TEXT, "place"), on=_TEXT, how="left")
    parts = [
        members.with_columns(only=words).drop_nulls("only")
        for name, words in PARTS.items()
        if name in members
    ]
    return (
        pl.concat([members, *parts], how="diagonal")
        .group_by("condition", "goal", "site", "dose", "only", "best")
        .agg(
            n=pl.len(),
            achieved=pl.col("achieved").sum(),
            counted=pl.when(pl.col("counts").count() > 0).then(pl.col("counts").sum()),
            places=pl.col("place").drop_nulls().sort().cast(pl.String).str.join(" "),
        )
        # The page opens the first that fits what was asked for.
        .sort(~pl.col("best"), "only", pl.col("dose").is_not_null(), "condition", "goal", "site")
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
        "reasons": reasons,
        "texts": texts,
        "prompts": dict(sent.select("turn", "prompt").unique("turn", maintain_order=True).rows()),
    }
