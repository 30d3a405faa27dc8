"""Reading a start that many rows share only once, with no cache to move.

One sequence holds the start and then several rows' ends, each in a slot of its own. A mask hides the slots
from one another, and each slot's positions go on from the start's:

    tokens     a b c | x y | p q
    positions  0 1 2 | 3 4 | 3 4

`layout["packing"]` allows it, with the mask's `dtype` and the `longest` sequence that attention covers whole.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from interv.traces.model import left_padded, padded

MOST_IN_SLOTS = 512  # positions; the mask grows with their square


def can_pack(layout: dict[str, Any], length: int) -> bool:
    """Whether a start and one end, of `length` positions together, fit in a sequence."""
    return "packing" in layout and length <= layout["packing"]["longest"]


def pack(
    layout: dict[str, Any], starts: list[list[int]], start_of_row: list[int], ends: list[list[int]]
) -> tuple[dict[str, Tensor], Tensor, Tensor]:
    """The model's inputs, the sequence that holds each row's end [rows], and its positions [rows, slot]."""
    heads, tails = left_padded(starts), padded(ends, "right")["input_ids"]
    first, slot = heads["input_ids"].shape[1], tails.shape[1]
    rows_of: dict[int, list[int]] = {}
    for row, start in enumerate(start_of_row):
        rows_of.setdefault(start, []).append(row)

    def total_length(slots: int) -> int:
        return (first + slots * slot) * sum(math.ceil(len(rows) / slots) for rows in rows_of.values())

    room = min(MOST_IN_SLOTS, layout["packing"]["longest"] - first)
    slots = min(range(1, max(room // slot, 1) + 1), key=total_length)
    groups = [rows[at : at + slots] for rows in rows_of.values() for at in range(0, len(rows), slots)]
    start_of_sequence = [start_of_row[rows[0]] for rows in groups]

    sequence, place = torch.zeros(2, len(ends), dtype=torch.long)
    for index, rows in enumerate(groups):
        sequence[rows], place[rows] = index, torch.arange(len(rows))
    positions = first + slot * place[:, None] + torch.arange(slot)
    ids = torch.nn.functional.pad(heads["input_ids"][start_of_sequence], (0, slots * slot))
    ids[sequence[:, None], positions] = tails
    later = heads["attention_mask"].sum(1, keepdim=True) + torch.arange(slot).repeat(slots)
    mask = _mask(heads["attention_mask"], slots, slot, layout["packing"]["dtype"])
    inputs = {
        "input_ids": ids,
        "position_ids": torch.cat([heads["position_ids"], later], 1)[start_of_sequence],
        "attention_mask": mask[start_of_sequence] if len(starts) > 1 else mask.expand(len(ids), -1, -1, -1),
    }
    return inputs, sequence, positions


def _mask(real: Tensor, slots: int, slot: int, dtype: torch.dtype) -> Tensor:
    """What attention adds to its scores [starts, 1, T, T]. `real` marks the starts' tokens."""
    owner = torch.cat([torch.full(real.shape[1:], -1), torch.arange(slots).repeat_interleave(slot)])
    sees = ((owner[:, None] == owner) | (owner == -1)).tril()
    sees = sees & torch.nn.functional.pad(real > 0, (0, slots * slot), value=True)[:, None]
    sees |= torch.eye(len(owner), dtype=torch.bool)  # padding that saw nothing would give NaN
    return torch.zeros(sees.shape, dtype=dtype).masked_fill(~sees, torch.finfo(dtype).min)[:, None]
