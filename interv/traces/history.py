"""A conversation's key-value cache, which lasts from one round to the next on this machine."""

from __future__ import annotations

from collections.abc import Callable
from os.path import commonprefix
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from interv.traces.edit import edit_layers
from interv.traces.model import head_input, left_padded

if TYPE_CHECKING:
    from interv.traces.types import Batch, Edit

History = tuple[list[list[int]], Any]  # each row's tokens, and their cache
NewCache = Callable[[int], Any]


def remember(
    model: Any,
    layout: dict[str, Any],
    batch: Batch,
    edits: list[Edit],
    earlier: History | None,
    new_cache: NewCache | None,
) -> tuple[History | None, NewCache | None]:
    """This round's history, and a `new_cache` for `generate` that holds all but its prompts' last tokens."""
    # A gate reads the whole prompt before it edits any of it, and a user's trace may do anything.
    if not new_cache or any(edit["gate"] or edit["functions"]["trace"] for edit in edits):
        return None, new_cache
    rows = [batch["prompts"][index][:-1] for index in batch["prompt_of_row"].tolist()]
    cache = _read(model, layout, batch, edits, rows, earlier, new_cache)
    # `generate` adds to its cache and drops rows from it, so it gets a copy.
    return (rows, cache), lambda length: _copy(cache, new_cache(length))


def _read(
    model: Any,
    layout: dict[str, Any],
    batch: Batch,
    edits: list[Edit],
    rows: list[list[int]],
    history: History | None,
    new_cache: NewCache,
) -> Any:
    """The cache of `rows`. What starts as it did in the last round's `history` isn't read again.

    The last reply is read again, since its own states had edits that a prompt's positions don't get.
    """
    inputs = left_padded(rows)
    mask = inputs["attention_mask"]
    cache, kept = new_cache(mask.shape[1]), 0
    if history:
        old, old_cache = history
        pairs = zip(old, rows, strict=True)
        kept = mask.shape[1] - max(len(new) - len(commonprefix([was, new[:-1]])) for was, new in pairs)
    if history and kept:
        # Each row is padded on the left by another amount than before.
        shifts = torch.tensor([len(new) - len(was) for was, new in zip(old, rows, strict=True)])
        columns = torch.arange(kept) + shifts[:, None] - (mask.shape[1] - max(map(len, old)))
        _copy(old_cache, cache, columns.clamp(min=0))
    unread = {name: inputs[name][:, kept:] for name in ("input_ids", "position_ids")}
    of_prompt = [edit for edit in edits if edit["positions"] not in ("last", "reply")]
    with model.trace(**unread, attention_mask=mask, past_key_values=cache, use_cache=True, logits_to_keep=1):
        edit_layers(model, layout, batch, of_prompt, {"prompt": mask})
        head_input(model, layout)
    return cache


def _copy(source: Any, target: Any, columns: Tensor | None = None) -> Any:
    """Fill an empty cache with all of `source`, or with these `columns` [rows, positions] of each row."""
    for layer, empty in zip(source.layers, target.layers, strict=True):
        if layer.is_initialized:  # some layers use another's keys
            parts = layer.plain()
            if columns is not None:
                parts = [part.take_along_dim(columns[:, None, :, None].to(part.device), 2) for part in parts]
            empty.update(*parts)
    return target
