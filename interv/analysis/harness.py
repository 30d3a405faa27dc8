"""lm-eval's scores for the chosen conditions, each with its interval and its change from the clean model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from interv.analysis.conditions import CLEAN
from interv.analysis.rates import Z, wilson
from interv.store import harness as stored
from interv.store.schema import condition_key

_ABOUT = ["series", "site", "goal", "topic", "method", "role", "layer", "last_layer", "strength", "alpha"]
_ABOUT += ["placement", "condition"]
_FIGURES: dict[str, Any] = dict.fromkeys(
    ["score", "low", "high", "change", "change_low", "change_high"], float
)
_FIGURES |= {"share": bool, "higher_is_better": bool, "items": int}

Row = Mapping[str, Any]


def harness_key(columns: Row) -> tuple[Any, ...]:
    """The clean model has a condition for each topic, and one score for them all."""
    return () if columns["method"] == "clean" else condition_key(columns)


def chosen(summary: pl.DataFrame, best_conditions: pl.DataFrame) -> pl.DataFrame:
    """The rows of `summary` that get a score: the clean model's, and then each entry's best."""
    clean = summary.filter(pl.col("kind") == "clean").sort(~CLEAN).head(1).with_columns(topic=None)
    return pl.concat([clean, best_conditions], how="vertical_relaxed")


def harness(folders: Sequence[Path], summary: pl.DataFrame, best_conditions: pl.DataFrame) -> pl.DataFrame:
    """A row for each task, metric and chosen condition. Other conditions' scores are left out."""
    scores = pl.concat(map(stored.read, folders))
    conditions, rows = chosen(summary, best_conditions).to_dicts(), []
    # Shards can hold two versions of a task, which are never compared.
    for _, own in scores.group_by("task", "metric", "digest", maintain_order=True):
        found = {harness_key(row): row for row in own.iter_rows(named=True)}
        for condition in conditions:
            if score := found.get(harness_key(condition)):
                clean = found.get(()) if condition["goal"] else None
                rows.append(score | {name: condition[name] for name in _ABOUT} | _figures(score, clean))
    about = {name: summary.schema[name] for name in _ABOUT}
    return pl.DataFrame(rows, {"task": str, "metric": str, **about, **_FIGURES})


def _figures(row: Row, clean: Row | None) -> dict[str, Any]:
    score, values = row["score"], row["values"]
    found: dict[str, Any] = {"share": bool(values) and set(values) <= {0, 1}}
    if found["share"]:
        low, high = wilson(score, len(values))
        found |= {"low": min(max(low, 0), score), "high": max(min(high, 1), score)}
    elif row["stderr"] is not None:
        found |= {"low": score - Z * row["stderr"], "high": score + Z * row["stderr"]}
    if clean:
        found["change"] = change = score - clean["score"]
    if clean and values and clean["values"] and len(values) > 1:
        differences = np.subtract(values, clean["values"])
        # One imagined disagreement each way keeps a share's interval open (after Bonett and Price, 2012).
        imagined = 2 / len(values) ** 2 if found["share"] else 0
        spread = Z * float(differences.var(ddof=1) / len(values) + imagined) ** 0.5
        found |= {"change_low": change - spread, "change_high": change + spread}
    return found
