"""The generations that travel inside the page. A large run sends a sample, so that the file stays small."""

from typing import Any

import polars as pl

from interv.analysis import Results
from interv.analysis.conditions import ENTRY

MOST_TEXTS = 60  # for one condition
ROW_BYTES = 29  # what a text costs beside its characters
SHORTEST = 40


def _bytes(column: str) -> pl.Expr:
    """An upper bound on the size in the page, where `<` and control characters are escaped."""
    return pl.col(column).str.len_bytes() + 5 * pl.col(column).str.count_matches(r'[<"\\\x00-\x1f]')


def clipped(column: str, length: int) -> pl.Expr:
    text = pl.col(column)
    return pl.when(text.str.len_chars() > length).then(text.str.head(length) + "…").otherwise(text)


def explorer(results: Results, allowance: int) -> dict[str, Any]:
    """Each condition's texts on the first prompts of a fixed random order, in about `allowance` bytes."""
    rows = results.rows.filter(pl.col("kind") != "no edit")
    rows = (
        rows.select("condition", "turn", "prompt", "sample", "text", "success", "coherence", "coherent")
        .sort("condition", "sample", "turn")
        .with_columns(place=pl.int_range(pl.len()).over("condition"))
        .filter(pl.col("place") < MOST_TEXTS)
    )
    cost = _bytes("text").cast(pl.Int64) + ROW_BYTES + _bytes("prompt") * pl.col("turn").is_first_distinct()
    totals = rows.with_columns(cost=cost).group_by("place").agg(pl.col("cost").sum()).sort("place")["cost"]
    fitting = int((totals.cum_sum() <= allowance).sum())
    rows = rows.filter(pl.col("place") < max(fitting, 1))
    if not fitting and rows.height:
        length = max(allowance // (2 * rows.height), SHORTEST)
        rows = rows.with_columns(clipped("text", length), clipped("prompt", length))
    texts: dict[int, list[Any]] = {}
    verdicts = pl.col("success").cast(int), pl.col("coherence").round(2), pl.col("coherent").cast(int)
    for condition, *text in rows.select("condition", "turn", "sample", "text", *verdicts).iter_rows():
        texts.setdefault(condition, []).append(text)
    conditions = results.summary.filter(pl.col("kind") != "no edit").select(
        *["condition", *ENTRY, "topic", "kind", "inviting", "dose", "strength", "alpha", "template"],
        *["n", "success", "coherent_success", "coherence"],
    )
    return {
        "conditions": conditions,
        "texts": texts,
        "prompts": dict(rows.select("turn", "prompt").unique("turn", maintain_order=True).rows()),
    }
