"""What a trace returns, as the texts and metrics of stored rows."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import polars as pl

from interv.errors import RunError
from interv.interventions.condition import Condition
from interv.models.checkpoint import Checkpoint, per_checkpoint
from interv.models.tokens import phrase_tokens, reply_texts
from interv.store.schema import DIRECTIONS, GENERATED
from interv.tasks.base import Outcome, Row


def generated_tokens(result: dict[str, Any]) -> list[list[int]]:
    lengths = result["length"].tolist()
    return [ids[:length] for ids, length in zip(result["tokens"].tolist(), lengths, strict=True)]


def replies(
    checkpoint: Checkpoint, rows: Sequence[Row], result: dict[str, Any]
) -> list[tuple[list[int], str]]:
    """Each row's tokens, and the text of its reply."""
    ids, stops = generated_tokens(result), list(checkpoint.stop_tokens)
    texts = reply_texts(checkpoint.tokenizer, stops, [row.ids for row in rows], ids)
    return list(zip(ids, texts, strict=True))


def tracked_tokens(checkpoint: Checkpoint, rows: Sequence[Row]) -> list[int]:
    """The tokens of the rows' topics, whose probabilities the trace adds up."""
    words = {condition.topic.words for row in rows for condition in row.conditions}
    return sorted({token for own in words for token in _topic_tokens(checkpoint, own)})


def has_direction(condition: Condition) -> bool:
    return any(edit.method.where == "block" and edit.component != "heads" for edit in condition.edits)


def outcome(
    checkpoint: Checkpoint,
    rows: Sequence[Row],
    result: dict[str, Any],
    written: Sequence[dict[str, Any]],
    may_overflow: bool = False,
) -> Outcome:
    """`written` has each row's own columns. With `may_overflow`, too large a dose gives an empty text."""
    tracked, records = tracked_tokens(checkpoint, rows), []
    measured = zip(rows, written, result["distance"].tolist(), result["probability"].tolist(), strict=True)
    for index, (row, own, distance, probabilities) in enumerate(measured):
        first, probability = row.conditions[0], dict(zip(tracked, probabilities, strict=True))
        if not math.isfinite(distance + sum(probabilities) + own.get("logit_difference", 0)):
            if not may_overflow:
                raise RunError(
                    f"The model's activations overflowed under {first.method} at α = "
                    f"{first.intervention.alpha}. Use a smaller α, or bfloat16 or float32."
                )
            own["text"] = ""
        for condition in row.conditions:
            tokens = _topic_tokens(checkpoint, condition.topic.words)
            records.append(
                {
                    **condition.columns,
                    "model": checkpoint.id,
                    "prompt": row.prompt.text,
                    "prompt_id": row.prompt.id,
                    "messages": [message._asdict() for message in row.prompt.conversation] or None,
                    "target": row.prompt.target,
                    "inviting": condition.inviting,
                    "sample": row.sample,
                    "token_prob": sum(probability[t] for t in tokens) / len(tokens) if tokens else None,
                    "edit_distance": None if any(edit.method.trace for edit in first.edits) else distance,
                    "gate_open": bool(result["open"][index]) if condition.columns["when"] else None,
                    "round": 0,
                    **own,
                }
            )
    counts = Counter(row.conditions for row in rows)
    directions = [
        {**condition.columns, "model": checkpoint.id, "rows": count, "direction": (total / count).tolist()}
        for (conditions, count), total in zip(counts.items(), result["direction"], strict=True)
        for condition in conditions
        if has_direction(condition)
    ]
    served = [condition for row in rows for condition in row.conditions]
    return Outcome(pl.DataFrame(records, GENERATED), served, pl.DataFrame(directions, DIRECTIONS))


@per_checkpoint
def _topic_tokens(checkpoint: Checkpoint, words: tuple[str, ...]) -> list[int]:
    return sorted({token for word in words for token in phrase_tokens(checkpoint, word)})
