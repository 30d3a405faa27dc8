"""Rates and their 95% intervals, when rows that share a prompt are not independent."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from interv.errors import InputError

Z = 1.959964


class Rate(NamedTuple):
    value: float
    low: float
    high: float


def wilson(p: Any, n: Any) -> tuple[Any, Any]:
    """Wilson's score interval, for numbers or Polars expressions."""
    centre, spread = p + Z**2 / (2 * n), Z * (p * (1 - p) / n + Z**2 / (4 * n**2)) ** 0.5
    return (centre - spread) / (1 + Z**2 / n), (centre + spread) / (1 + Z**2 / n)


def rates(rows: pl.DataFrame, by: Sequence[str], column: str = "success") -> pl.DataFrame:
    """For each group: the share of rows where `column` is true.

    The interval is Wilson's, at the sample size that the prompt-clustered variance implies. Unlike a
    bootstrap's, it doesn't shrink to a point when every row agrees.
    """
    hits, n = pl.col("hits"), pl.col("n")
    p = hits.sum() / n.sum()
    variance = ((hits - p * n) ** 2).sum() / n.sum().cast(pl.Float64) ** 2 * pl.len() / (pl.len() - 1).clip(1)
    size = pl.min_horizontal(p * (1 - p) / variance, n.sum())
    low, high = wilson(p, pl.when(variance > 1e-15).then(size).otherwise(pl.col("topics").sum()))
    return (
        rows.lazy()
        .drop_nulls(column)
        .group_by(*by, "prompt_id")
        .agg(hits=pl.col(column).sum(), n=pl.len(), topics=pl.col("topic").n_unique())
        .group_by(by)
        .agg(p.alias(column), low=low, high=high)
        .with_columns(pl.col("low").clip(0, column), pl.col("high").clip(column, 1))
        .collect()
    )


def bounds(
    rows: pl.DataFrame, by: Sequence[str], columns: Sequence[str], positive: Sequence[str]
) -> pl.DataFrame:
    """COLUMN_low and COLUMN_high for each group's mean. A `positive` column's are even on a log scale."""
    sums, ends = [], []
    for name in (*columns, *positive):
        sums += [pl.col(name).sum(), pl.col(name).count().alias(f"{name} n")]
        total, n = pl.col(name), pl.col(f"{name} n")
        mean, prompts = total.sum() / n.sum(), (n > 0).sum().cast(pl.Float64)
        spread = Z * (((total - mean * n) ** 2).sum() * prompts / (prompts - 3).clip(1)).sqrt() / n.sum()
        for end, step in ("low", -spread), ("high", spread):
            value = mean * (step / mean).exp() if name in positive else mean + step
            ends.append(pl.when(prompts > 1).then(value.fill_nan(None)).alias(f"{name}_{end}"))
    return rows.lazy().group_by(*by, "turn").agg(sums).group_by(by).agg(ends).collect()


def rate(generations: pl.DataFrame, column: str = "success") -> Rate:
    """The rate over all of these rows, which need `topic`, `prompt_id` and `column`."""
    found = rates(generations.with_columns(everything=0), ["everything"], column)
    if found.is_empty():
        raise InputError(f"There are no rows with a value for {column!r}. Check the filter that chose them.")
    return Rate(*found.select(column, "low", "high").row(0))


class Estimate(NamedTuple):
    """A rate at doses that were chosen on other prompts."""

    value: float
    errors: np.ndarray  # each prompt's part in the error. Subtracting two estimates' parts pairs them.
    texts: int
    independent: int  # the observations to claim when they all agree
    shortfall: float  # how far the chosen doses may fall short of the best ones

    def interval(self) -> Rate:
        p, n, variance = self.value, self.independent, float(self.errors @ self.errors)
        # Near 0 a few texts would make the prompts seem far more alike than they are (Agresti and Coull).
        steady = (p * n + 2) * ((1 - p) * n + 2) / (n + 4) ** 2
        size = steady / max(variance + (steady - p * (1 - p)) / n, steady / self.texts)
        low, high = wilson(p, size)[0], wilson(p + self.shortfall, size)[1]
        return Rate(p, min(max(low, 0), p), min(max(high, p), 1))

    def minus(self, other: "Estimate") -> Rate:
        value, errors = self.value - other.value, self.errors - other.errors
        # One imagined disagreement each way keeps the interval open (after Bonett and Price, 2012).
        spread = Z * float(errors @ errors + 2 / self.independent**2) ** 0.5
        return Rate(value, max(value - spread - other.shortfall, -1), min(value + spread + self.shortfall, 1))
