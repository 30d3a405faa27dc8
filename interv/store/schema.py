"""The stored form of a run. docs/runs.md describes it for users."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from interv.store.info import RunInfo

CONDITION = pl.Schema(
    {
        "model": pl.String(),
        "method": pl.String(),
        "topic": pl.String(),
        "layer": pl.Int64(),
        "last_layer": pl.Int64(),
        "component": pl.String(),
        "from_layer": pl.Int64(),
        "alpha": pl.Float64(),
        "strength": pl.Float64(),
        "schedule": pl.String(),
        "positions": pl.String(),
        "when": pl.String(),
        "keep_error": pl.Boolean(),
        "intervention": pl.String(),
        "artifact": pl.String(),
        "feature": pl.Int64(),
        "transfer": pl.Boolean(),
        "template": pl.String(),
        "placement": pl.String(),
        "goal": pl.String(),
        "role": pl.String(),
    }
)
TRACED = pl.Schema(
    {
        **CONDITION,
        "prompt": pl.String(),
        "prompt_id": pl.String(),
        "messages": pl.List(pl.Struct({"role": pl.String(), "content": pl.String()})),
        "target": pl.String(),
        "inviting": pl.Boolean(),
        "sample": pl.Int64(),
        "round": pl.Int64(),
        "follow_up": pl.String(),
        "exchange": pl.String(),
        "text": pl.String(),
        "token_ids": pl.List(pl.Int64()),
        "token_prob": pl.Float64(),
        "logit_difference": pl.Float64(),
        "edit_distance": pl.Float64(),
        "distinct_bigrams": pl.Float64(),
        "gate_open": pl.Boolean(),
    }
)
VERDICT = pl.Schema(
    {"score": pl.Float64(), "success": pl.Boolean(), "first_hit": pl.Int64(), "scorer": pl.String()}
)
GENERATED = pl.Schema({**TRACED, **VERDICT})
SCORED_TEXT = ["topic", "prompt_id", "exchange", "text"]  # all that a verdict depends on
# What a judge or a scorer is shown before a text: its prompt or, in a later round, the exchange so far.
SHOWN = pl.coalesce("exchange", "prompt").alias("prompt")
SCORES = pl.Schema(
    {
        "prompt": pl.String(),
        "text": pl.String(),
        "coherence": pl.Float64(),
        "perplexity": pl.Float64(),
        "grammar_errors": pl.Int64(),
    }
)
GENERATIONS = pl.Schema({**GENERATED, **SCORES, "judge": pl.String()})
DIRECTIONS = pl.Schema({**CONDITION, "rows": pl.Int64(), "direction": pl.List(pl.Float32())})
# A condition's side effect on one text. `measure` is kl or accuracy, and `weight` the tokens or 1.
MEASURED = pl.Schema(
    {
        **CONDITION,
        "measure": pl.String(),
        "prompt_id": pl.String(),
        "prompt": pl.String(),
        "text": pl.String(),
        "value": pl.Float64(),
        "weight": pl.Int64(),
    }
)

# A strength names a condition, and its solved α only follows from it.
CONDITION_KEY = [
    pl.when(pl.col("strength").is_null()).then("alpha").alias("raw_alpha"),
    *(pl.col(name) for name in CONDITION if name != "alpha"),
]
ROW_KEY = [*CONDITION_KEY, *map(pl.col, ("inviting", "prompt", "prompt_id", "sample", "round"))]
MEASURED_KEY = [*CONDITION_KEY, pl.col("measure"), pl.col("prompt_id")]


def condition_key(columns: Mapping[str, Any]) -> tuple[Any, ...]:
    """CONDITION_KEY for one row, less the model."""
    named = [
        name for name in CONDITION if name != "model" and (name != "alpha" or columns["strength"] is None)
    ]
    return tuple(columns[name] for name in named)


@dataclass(frozen=True)
class Stored:
    """One run as read from its folder, or from the folders of its shards."""

    folders: list[Path]
    info: RunInfo
    generations: pl.DataFrame  # GENERATIONS
    directions: pl.DataFrame  # DIRECTIONS: each condition's mean of x̂′ − x
    measured: pl.DataFrame = field(default_factory=MEASURED.to_frame)  # on the run's current texts

    @property
    def side_effects(self) -> pl.DataFrame:
        """CONDITION with `kl` and `accuracy`. One that is measured on only some of its texts is null."""

        def mean(measure: str) -> pl.Expr:
            value, weight = (pl.col(name).filter(measure=measure) for name in ("value", "weight"))
            whole = weight.len() == (len(self.info.measured_on.get(measure, ())) or -1)
            whole &= 2 * weight.sum() >= weight.len()  # the few replies that weren't cut off aren't typical
            return pl.when(whole).then((value * weight).sum() / weight.sum()).fill_nan(None).alias(measure)

        return self.measured.group_by(*CONDITION, maintain_order=True).agg(mean("kl"), mean("accuracy"))
