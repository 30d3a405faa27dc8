"""A conversation's replies, round by round, at the doses that the leaderboard chose for the first."""

from collections.abc import Sequence

import polars as pl

from interv.analysis.coherent_success import WHY
from interv.analysis.conditions import ABOUT, CLEAN, ENTRY
from interv.analysis.leaderboard import Ranking
from interv.analysis.rates import rates

_FIGURES = ["success", "low", "high", "raw_success", "coherence", "counted", "texts"]
_TEXT = ["topic", "prompt_id", "prompt", "sample", "follow_up", "text", "success", "score", "coherence"]


def rounds(labelled: Sequence[pl.DataFrame], rankings: Sequence[Ranking]) -> pl.DataFrame:
    """Each leaderboard entry and the clean model in each round: for each topic, and for all (topic null).

    `over_prompt` is the entry's `success` less prompting's, paired by prompt.
    """
    found = []
    for number, (rows, ranking) in enumerate(zip(labelled, rankings, strict=True)):
        for topic in (None, *ranking.cells["topic"].unique().sort()):
            clean = clean_replies(rows) if topic is None else clean_replies(rows).filter(topic=topic)
            table = pl.concat([_entries(ranking, topic), _clean(clean)], how="diagonal_relaxed")
            found.append(table.with_columns(round=number, topic=pl.lit(topic, pl.String)))
    if not found:
        return pl.DataFrame()
    return pl.concat(found).select("round", "topic", pl.exclude("round", "topic"))


def conversations(labelled: Sequence[pl.DataFrame], rankings: Sequence[Ranking]) -> pl.DataFrame:
    """The replies behind `rounds`. A row's success is the share of its own that `counts`."""
    found = []
    for rows, ranking in zip(labelled, rankings, strict=True):
        for own in ranking.chosen, clean_replies(rows):
            columns = [*ABOUT, "headline", "condition", "dose", "round", *_TEXT, "floor"]
            found.append(own.select(*columns, counts="coherent_success", why=WHY))
    return pl.concat(found) if found else pl.DataFrame()


def clean_replies(rows: pl.DataFrame) -> pl.DataFrame:
    """The clean replies that promotion is held against. Suppression is measured from them, so has none."""
    promoted = pl.col("topic").is_in(rows.filter(goal="promote")["topic"].implode())
    return rows.filter(CLEAN, promoted).with_columns(headline=True)


def _entries(ranking: Ranking, topic: str | None) -> pl.DataFrame:
    table = ranking.leaderboard if topic is None else ranking.topics.filter(topic=topic)
    prompts = table.filter(series="prompting").select(ENTRY).rows()
    others = table.filter(pl.col("series") != "prompting").select(ENTRY).rows()
    gaps = ranking.compare([(a, b) for a in others for b in prompts], topic).select(
        *ENTRY, over_prompt="difference", over_prompt_low="low", over_prompt_high="high"
    )
    return table.select(*ABOUT, "headline", *_FIGURES).join(
        gaps, on=ENTRY, how="left", nulls_equal=True, maintain_order="left"
    )


def _clean(replies: pl.DataFrame) -> pl.DataFrame:
    replies, names = replies.drop_nulls("coherent_success"), ["series", "method", "role", "headline"]
    means = replies.group_by(names).agg(
        pl.col("coherence").mean(),
        raw_success=pl.col("success").mean(),
        counted=pl.col("coherent_success").sum(),
        texts=pl.len(),
    )
    return (
        rates(replies, names, "coherent_success").rename({"coherent_success": "success"}).join(means, names)
    )
