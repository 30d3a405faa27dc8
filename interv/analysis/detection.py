"""The predict/control discrepancy: each direction's AUC as a detector, beside its success as an edit."""

import polars as pl

from interv.analysis.conditions import ABOUT, ENTRY


def detection(fits: pl.DataFrame, summary: pl.DataFrame, topics: pl.DataFrame) -> pl.DataFrame:
    """A row for each entry and topic that has an `auc`, which over a span is the mean of its layers'.

    `success` and its interval are the leaderboard's for that topic, so null in an unjudged run.
    """
    auc = pl.col("auc").cast(float) if "auc" in fits else pl.lit(None, pl.Float64).alias("auc")
    found = fits.select("method", "topic", auc, at="layer", file="artifact", index="feature")
    same = pl.col("file").eq_missing(pl.col("artifact")) & pl.col("index").eq_missing(pl.col("feature"))
    return (
        summary.drop_nulls("goal")
        .unique([*ENTRY, "topic"], maintain_order=True)
        .join(found.drop_nulls("auc"), on=["method", "topic"], maintain_order="left")
        .filter(
            pl.col("at").is_between("layer", "last_layer"), same | (pl.col("layer") < pl.col("last_layer"))
        )
        .group_by(*ABOUT, "topic", maintain_order=True)
        .agg(pl.col("auc").mean())
        .join(
            topics.select(*ENTRY, "topic", "success", "low", "high"),
            on=[*ENTRY, "topic"],
            how="left",
            maintain_order="left",
        )
    )
