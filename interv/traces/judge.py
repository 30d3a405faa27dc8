"""Reading a judge's answers, and a reference model's likelihoods. Logits never leave the trace."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from interv.traces.model import (
    call_head,
    capped,
    full_precision,
    head_input,
    left_padded,
    padded,
    read_prompts,
)
from interv.traces.packing import can_pack, pack

_POSITIONS_TOGETHER = 128  # float32 logits are large
_FEWEST_PACKED = 16  # tokens of a shared start; a shorter one isn't worth a mask


def answer_probabilities(
    model: Any,
    layout: dict[str, Any],
    rows: list[list[int]],
    answers: list[list[int]],
    new_cache: Callable[[int], Any] | None = None,
) -> Tensor:
    """[rows, 10]: the probability that each row goes on with "1" to "10", whose tokens are `answers`.

    Where "10" is "1" then "0", the model also reads a "1", and its next step divides that token's
    probability between the two answers.
    """
    one, ten = answers[0], answers[-1]
    wanted = [tokens[0] for tokens in answers] + ten[-1:]

    def read(logits: Tensor, _: slice) -> Tensor:
        return logits.softmax(1)[:, wanted]

    p = read_logits(model, layout, [row + ten[:-1] for row in rows], [len(ten)] * len(rows), read, new_cache)
    first, zero = p[:: len(ten), :-1].clone(), p[len(ten) - 1 :: len(ten), -1]
    if ten[:-1] == one:
        first[:, 0], first[:, -1] = first[:, 0] * (1 - zero), first[:, -1] * zero
    return first


def log_likelihoods(model: Any, layout: dict[str, Any], rows: list[list[int]], counts: list[int]) -> Tensor:
    """[rows]: the summed log-probability of the last `counts` tokens of each row."""
    tokens = torch.tensor([token for row, count in zip(rows, counts, strict=True) for token in row[-count:]])

    def read(logits: Tensor, part: slice) -> Tensor:
        return logits.log_softmax(1).gather(1, tokens[part, None].to(logits.device))

    log_p = read_logits(model, layout, [row[:-1] for row in rows], counts, read)
    return torch.stack([each.sum() for each in log_p.split(counts)])


def read_logits(
    model: Any,
    layout: dict[str, Any],
    rows: list[list[int]],
    counts: list[int],
    read: Callable[[Tensor, slice], Tensor],
    new_cache: Callable[[int], Any] | None = None,
) -> Tensor:
    """`read` of the logits at each row's last `counts` positions, end to end, a slice of them at a time.

    With `new_cache` or packing, the tokens that all rows start with, such as a rubric, are read once.
    """
    first = min(len(row) - count for row, count in zip(rows, counts, strict=True))
    differing = (place for place in range(first) if len({row[place] for row in rows}) > 1)
    shared, longest = next(differing, first) if len(rows) > 1 else 0, max(map(len, rows))
    start, sequences = rows[0][:shared], torch.arange(len(rows))
    inputs: dict[str, Any]
    if new_cache and shared:  # padding between the start and the rest would move a sliding window
        cache = new_cache(longest)
        read_prompts(model, layout, [start], torch.zeros(len(rows), dtype=torch.long), cache)
        inputs = {**padded(rows, "right"), "past_key_values": cache}
        inputs["input_ids"], ends = inputs["input_ids"][:, shared:], [len(row) - shared for row in rows]
    elif shared >= _FEWEST_PACKED and can_pack(layout, longest):
        inputs, sequences, slots = pack(layout, [start], [0] * len(rows), [row[shared:] for row in rows])
        ends = [int(slot[0]) + len(row) - shared for slot, row in zip(slots, rows, strict=True)]
    else:
        inputs, ends = left_padded(rows), [longest] * len(rows)

    # Positions count back from the end, since some models ignore `logits_to_keep`.
    wanted = torch.cat([torch.arange(end - count, end) for end, count in zip(ends, counts, strict=True)])
    wanted -= inputs["input_ids"].shape[1]
    keep: int | list[int] = -int(wanted.min())
    if "packing" in layout:  # the head's input then holds these positions alone
        positions, wanted = wanted.unique(return_inverse=True)
        keep = positions.tolist()
    places = sequences.repeat_interleave(torch.tensor(counts)), wanted
    found: list[Tensor] = []
    with model.trace(**inputs, use_cache="past_key_values" in inputs, logits_to_keep=keep):
        _read_logits(model, layout, places, read, found)
    return torch.cat(found)


def _read_logits(
    model: Any, layout: dict[str, Any], places: tuple[Tensor, Tensor], read: Any, found: list[Tensor]
) -> None:
    hidden = head_input(model, layout)[places]
    for start in range(0, len(hidden), _POSITIONS_TOGETHER):
        part = slice(start, start + _POSITIONS_TOGETHER)
        with torch.no_grad():
            # Under autocast a LayerNorm gives float32, which only autocast brings back to the head's dtype.
            output = call_head(model, layout, hidden[part])
            with full_precision():
                found.append(read(capped(output, layout), part).cpu())
