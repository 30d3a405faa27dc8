"""The predict/control discrepancy: each direction's AUC as a detector, beside its success as an edit."""

import polars as pl

from interv.analysis.conditions import ABOUT, ENTRY

EVIDENCE = {"auc": pl.Float64, "auc_low": pl.Float64, "auc_high": pl.Float64, "auc_examples": pl.Int64}


def detection(fits: pl.DataFrame, summary: pl.DataFrame, topics: pl.DataFrame) -> pl.DataFrame:
    """A row for each entry and topic that has an `auc`. Over a span, it and its ends are the layers' means.

    `success` and its interval are the leaderboard's for that topic, so null in an unjudged run.
    """
    fits = fits.with_columns(**{name: None for name in EVIDENCE if name not in fits}).drop_nulls("auc")
    fits = fits.select(
        "method",
        "topic",
        pl.col("component").fill_null("block"),
        *(pl.col(name).cast(kind) for name, kind in EVIDENCE.items()),
        at="layer",
        file="artifact",
        index="feature",
        fitted_for="positions",
    )
    first, last = pl.coalesce("from_layer", "layer"), pl.coalesce("from_layer", "last_layer")
    same = pl.col("file").eq_missing(pl.col("artifact")) & pl.col("index").eq_missing(pl.col("feature"))
    return (
        summary.filter(pl.col("goal").is_not_null(), pl.col("intervention").is_null())
        .unique([*ENTRY, "topic"], maintain_order=True)
        .join(fits, on=["method", "topic", "component"], maintain_order="left")
        .filter(pl.col("at").is_between(first, last), same | (first < last))
        .filter(pl.col("fitted_for").is_null() | (pl.col("fitted_for") == pl.col("positions")))
        .group_by(*ABOUT, "topic", maintain_order=True)
        .agg(pl.col("auc", "auc_low", "auc_high").mean(), pl.col("auc_examples").min())
        .join(
            topics.select(*ENTRY, "topic", "success", "low", "high"),
            on=[*ENTRY, "topic"],
            how="left",
            maintain_order="left",
        )
    )
