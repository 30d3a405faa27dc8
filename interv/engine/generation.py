"""Running batches, and turning what the trace returns into rows with their metrics."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import polars as pl

from interv.backends.base import Backend, Call
from interv.engine.batches import Batcher, Done, topic_tokens
from interv.engine.fitting import Fitted
from interv.engine.plan import Condition, Plan
from interv.errors import RunError
from interv.metrics.repetition import distinct_bigrams
from interv.metrics.success import first_hit
from interv.models.tokens import decode_continuations
from interv.store.schema import DIRECTIONS, GENERATED
from interv.topics import succeeds


def generate_rows(
    plan: Plan, fitted: Fitted, backend: Backend, conditions: list[Condition], done: Done | None = None
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """For each finished batch, its rows (GENERATED) and its conditions' mean directions (DIRECTIONS)."""
    batcher = Batcher(plan, fitted, backend)
    for call, result in backend.run(batcher.calls(conditions, done or {})):
        yield _rows(batcher, call, result), _directions(batcher, call, result)


def _rows(batcher: Batcher, call: Call, result: dict[str, Any]) -> pl.DataFrame:
    checkpoint = batcher.plan.checkpoint
    ids = [
        row[:length] for row, length in zip(result["tokens"].tolist(), result["length"].tolist(), strict=True)
    ]
    # A stop token isn't always marked as special, and it is no part of the text.
    texts = decode_continuations(
        checkpoint, [row[:-1] if row[-1] in checkpoint.stop_tokens else row for row in ids]
    )
    tracked = call.args["batch"]["tracked"].tolist()
    records = []
    for index, row in enumerate(call.tag):
        text, distance = texts[index], float(result["distance"][index])
        probability = dict(zip(tracked, result["probability"][index].tolist(), strict=True))
        if not math.isfinite(distance + sum(probability.values())):
            raise RunError(
                f"The model's activations overflowed under {row.conditions[0].method} with α = "
                f"{batcher.fitted.alpha(row.conditions[0])}. Use a smaller α, or bfloat16 or float32."
            )
        for condition in row.conditions:
            tokens = topic_tokens(checkpoint, condition.topic)
            records.append(
                {
                    **batcher.columns(condition),
                    "prompt": row.prompt,
                    "inviting": condition.inviting,
                    "sample": row.sample,
                    "text": text,
                    "token_ids": ids[index],
                    "success": succeeds(condition.topic, text),
                    "first_hit": first_hit(condition.topic.forms, text),
                    "token_prob": sum(probability[t] for t in tokens) / len(tokens) if tokens else None,
                    "edit_distance": distance,
                    "distinct_bigrams": distinct_bigrams(text),
                }
            )
    return pl.DataFrame(records, schema=GENERATED)


def _directions(batcher: Batcher, call: Call, result: dict[str, Any]) -> pl.DataFrame:
    counts = Counter(row.conditions for row in call.tag)
    records = [
        {**batcher.columns(condition), "rows": count, "direction": (total / count).tolist()}
        for (conditions, count), total in zip(counts.items(), result["direction"], strict=True)
        for condition in conditions
        if condition.placement and condition.placement.layer is not None
    ]
    return pl.DataFrame(records, schema=DIRECTIONS)
