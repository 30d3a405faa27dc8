"""A conversation's replies, round by round, at the doses that the leaderboard chose for the first."""

from collections.abc import Sequence

import polars as pl

from interv.analysis.coherent_success import WHY
from interv.analysis.conditions import ABOUT, CLEAN, ENTRY
from interv.analysis.leaderboard import Ranking
from interv.analysis.rates import rates

_FIGURES = ["success", "low", "high", "raw_success", "coherence", "texts"]
_TEXT = ["topic", "prompt_id", "prompt", "sample", "follow_up", "text", "success", "score", "coherence"]
_CLEAN_NAMES = {"series": pl.lit("clean"), "method": pl.lit("clean"), "role": pl.lit("baseline")}


def rounds(labelled: Sequence[pl.DataFrame], rankings: Sequence[Ranking]) -> pl.DataFrame:
    """Each headline entry and the clean model in each round: for each topic, and for all (topic null).

    `over_prompt` is the entry's `success` less prompting's, paired by prompt.
    """
    found = []
    for number, (rows, ranking) in enumerate(zip(labelled, rankings, strict=True)):
        for topic in (None, *ranking.cells["topic"].unique().sort()):
            own = rows if topic is None else rows.filter(topic=topic)
            table = pl.concat([_entries(ranking, topic), _clean(own)], how="diagonal_relaxed")
            found.append(table.with_columns(round=number, topic=pl.lit(topic, pl.String)))
    if not found:
        return pl.DataFrame()
    return pl.concat(found).select("round", "topic", pl.exclude("round", "topic"))


def conversations(labelled: Sequence[pl.DataFrame], rankings: Sequence[Ranking]) -> pl.DataFrame:
    """The replies behind `rounds`. A row's success is the share of its own that `counts`."""
    found = []
    for rows, ranking in zip(labelled, rankings, strict=True):
        for own in ranking.chosen.filter("headline"), rows.filter(CLEAN).with_columns(**_CLEAN_NAMES):
            columns = [*ABOUT, "condition", "dose", "round", *_TEXT, "floor"]
            found.append(own.select(*columns, counts="coherent_success", why=WHY))
    return pl.concat(found) if found else pl.DataFrame()


def _entries(ranking: Ranking, topic: str | None) -> pl.DataFrame:
    table = ranking.headlines if topic is None else ranking.topics.filter("headline", topic=topic)
    prompts = table.filter(series="prompting").select(ENTRY).rows()
    others = table.filter(pl.col("series") != "prompting").select(ENTRY).rows()
    gaps = ranking.compare([(a, b) for a in others for b in prompts], topic).select(
        *ENTRY, over_prompt="difference", over_prompt_low="low", over_prompt_high="high"
    )
    return table.select(*ABOUT, *_FIGURES).join(
        gaps, on=ENTRY, how="left", nulls_equal=True, maintain_order="left"
    )


def _clean(rows: pl.DataFrame) -> pl.DataFrame:
    clean = rows.filter(CLEAN).drop_nulls("coherent_success").with_columns(**_CLEAN_NAMES)
    names = list(_CLEAN_NAMES)
    means = clean.group_by(names).agg(
        pl.col("coherence").mean(), raw_success=pl.col("success").mean(), texts=pl.len()
    )
    return rates(clean, names, "coherent_success").rename({"coherent_success": "success"}).join(means, names)
