"""Running batches, and turning what the trace returns into rows with their metrics."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import polars as pl

from interv.backends.base import Call
from interv.engine.batches import Wanted, calls
from interv.engine.conditions import Condition
from interv.engine.fitting import Fitted
from interv.engine.packing import topic_tokens
from interv.errors import RunError
from interv.metrics.repetition import distinct_bigrams
from interv.models.tokens import decode_continuations, reply_of
from interv.store.schema import DIRECTIONS, TRACED


class Generated(NamedTuple):
    """One finished batch."""

    rows: pl.DataFrame  # TRACED
    conditions: list[Condition]  # of each row
    directions: pl.DataFrame  # DIRECTIONS: the mean for each condition that has one


def generate_rows(
    fitted: Fitted, conditions: list[Condition], wanted: Wanted, overflow: bool = False
) -> Iterator[Generated]:
    """With `overflow`, a dose that is too large for the model's dtype gives empty texts and no error."""
    for call, result in fitted.readings.backend.run(calls(fitted, conditions, wanted)):
        served = [condition for row in call.tag for condition in row.conditions]
        columns = {condition: fitted.columns(condition) for condition in set(served)}
        counts = Counter(row.conditions for row in call.tag)
        directions = [
            {**columns[condition], "rows": count, "direction": (total / count).tolist()}
            for (alike, count), total in zip(counts.items(), result["direction"], strict=True)
            for condition in alike
            if has_direction(condition)
        ]
        rows = [
            columns[c] | row for c, row in zip(served, _rows(fitted, call, result, overflow), strict=True)
        ]
        yield Generated(
            pl.DataFrame(rows, schema=TRACED), served, pl.DataFrame(directions, schema=DIRECTIONS)
        )


def has_direction(condition: Condition) -> bool:
    return condition.placement is not None and condition.placement.method.where == "block"


def _rows(fitted: Fitted, call: Call, result: dict[str, Any], overflow: bool) -> Iterator[dict[str, Any]]:
    checkpoint, tracked = fitted.plan.checkpoint, call.args["batch"]["tracked"].tolist()
    ids = [
        row[:length] for row, length in zip(result["tokens"].tolist(), result["length"].tolist(), strict=True)
    ]
    # A stop token isn't always marked as special, and it is no part of the text.
    written = [own[:-1] if own[-1] in checkpoint.stop_tokens else own for own in ids]
    replies = [reply_of(checkpoint, own, row.ids) for own, row in zip(written, call.tag, strict=True)]
    for index, (row, text) in enumerate(
        zip(call.tag, decode_continuations(checkpoint, replies), strict=True)
    ):
        first, distance = row.conditions[0], float(result["distance"][index])
        probability = dict(zip(tracked, result["probability"][index].tolist(), strict=True))
        finite = math.isfinite(distance + sum(probability.values()))
        if not finite and not overflow:
            raise RunError(
                f"The model's activations overflowed under {first.method} with α = {fitted.alpha(first)}. "
                "Use a smaller α, or bfloat16 or float32."
            )
        for condition in row.conditions:
            tokens = topic_tokens(checkpoint, condition.topic.words)
            yield {
                "prompt": row.prompt.text,
                "prompt_id": row.prompt.id,
                "messages": [message._asdict() for message in row.prompt.messages] or None,
                "target": row.prompt.target,
                "inviting": condition.inviting,
                "sample": row.sample,
                "text": text if finite else "",
                "token_ids": ids[index],
                "token_prob": sum(probability[t] for t in tokens) / len(tokens) if tokens else None,
                "edit_distance": None if first.placement and first.placement.method.trace else distance,
                "distinct_bigrams": distinct_bigrams(text),
            }
