"""Each measure along an entry's doses, for every topic and (where `topic` is null) for all of them."""

import polars as pl

from interv.analysis.conditions import ABOUT, DOSES, ENTRY, MEANS, MILD_FIRST
from interv.analysis.rates import bounds, rates

VALUES, SIZES = ["strength", "alpha", "template"], ["n", "prompts", "topics"]
COUNTED_ENDS = {"low": "coherent_success_low", "high": "coherent_success_high"}


def _intervals(rows: pl.DataFrame, by: list[str]) -> pl.DataFrame:
    means = bounds(rows, by, ["coherence", "coherence_change"], ["token_prob", "perplexity"])
    counted = rates(rows, by, "coherent_success").select(*by, *COUNTED_ENDS).rename(COUNTED_ENDS)
    return means.join(counted, on=by, how="left", nulls_equal=True)


def points(rows: pl.DataFrame, goal: str, column: str) -> pl.DataFrame:
    """`column` is the share of texts that reach the goal, coherent or not."""
    rows = rows.filter(goal=goal).drop_nulls("achieved").with_columns(pl.col("achieved").alias(column))
    given = [pl.when(dose.n_unique() == 1).then(dose.first()) for dose in map(pl.col, VALUES)]
    pooled, each = (
        rows.group_by(by)
        .agg(
            pl.col(name for name in ABOUT if name not in by).first(),
            pl.col(MEANS).mean(),
            *given,
            *(order.mean().alias(f"order {place}") for place, order in enumerate(MILD_FIRST)),
            pl.col("condition").min(),
            first_word=(pl.col("first_hit") == 0).mean(),
            doses=DOSES,
            n=pl.len(),
            prompts=pl.col("turn").n_unique(),
            topics=pl.col("topic").n_unique(),
        )
        .join(rates(rows, by, column), on=by, nulls_equal=True)
        .join(_intervals(rows, by), on=by, nulls_equal=True)
        for by in ([*ENTRY, "dose"], [*ENTRY, "dose", "topic"])
    )
    first = *ABOUT, "topic", "dose", "doses", *VALUES
    return (
        pl.concat([pooled, each], how="diagonal")
        .sort(pl.col("condition").min().over(ENTRY), "topic", "order 0", "order 1", "condition")
        .select(*first, column, "low", "high", *MEANS, "first_word", *SIZES, "^.*_(low|high)$")
    )


def curves(rows: pl.DataFrame) -> pl.DataFrame:
    """The data of the paper's Figures 2, 3, 4, 8, 10 and 11.

    `pareto` marks the points, controls aside, that no other beats on both success and coherence, for a topic
    and schedule.
    """
    found = points(rows, "promote", "success").with_row_index()
    rivals = ["topic", "schedule"]
    front = (
        found.filter(pl.col("coherence").is_not_null(), pl.col("role") != "control")
        .filter(pl.col("n") == pl.col("n").max().over(rivals))
        .sort("success", "coherence", descending=True, maintain_order=True)
        .filter(pl.col("coherence") > pl.col("coherence").cum_max().shift(fill_value=0).over(rivals))
    )
    return found.with_columns(pareto=pl.col("index").is_in(front["index"].implode())).drop("index")


def layers(curves: pl.DataFrame) -> pl.DataFrame:
    """Figure 9: each series across single layers, at the middle of the doses that most of its layers have."""
    curves = curves.filter(pl.col("layer") == pl.col("last_layer"))
    middle = (
        curves.group_by("series", "dose", maintain_order=True)
        .agg(layers=pl.col("layer").n_unique())
        .filter(pl.col("layers") > 1, pl.col("layers") == pl.col("layers").max().over("series"))
        .filter((pl.int_range(pl.len()) == pl.len() // 2).over("series"))
    )
    return curves.join(middle, on=["series", "dose"], how="semi", maintain_order="left").drop("pareto")


def reconstruction(rows: pl.DataFrame) -> pl.DataFrame:
    """Table 2 and Figure 7: what encoding and decoding cost with no edit."""
    return (
        rows.filter(kind="no edit", inviting=False)
        .sort("condition")
        .group_by(ABOUT[1:], maintain_order=True)
        .agg(
            pl.col("edit_distance").mean().alias("error"),
            pl.col("coherence", "coherence_change", "perplexity").mean(),
            prompts=pl.col("turn").n_unique(),
        )
    )
