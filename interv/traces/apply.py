"""One step of a saved intervention, inside a trace that the user wrote and that picks its own tokens."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from interv.traces.edit import begin, edit_block, edit_layers, edit_rows, observe, placed_edit
from interv.traces.model import full_precision, module_at, placed, read_block, write_block

if TYPE_CHECKING:
    from interv.traces.edit import State
    from interv.traces.types import Edit


def apply(
    model: Any,
    layout: dict[str, Any],
    batch: dict[str, Any],
    edits: list[Edit],
    state: State,
    step: int = 0,
    start: int | None = None,
) -> None:
    """`batch` and `edits` are for a single row, which stands for all. `state` lasts between steps."""
    first, own_trace = edits[0], edits[0]["functions"]["trace"]
    if start is not None and (first["schedule"] or own_trace or first["layer"] is None):
        raise ValueError("start= needs an edit of a block's output, under the schedule always.")
    start = None if step else 1 if start is None and first["all_positions"] else start
    # Only a schedule that watches the text needs to remember it. Others can serve several invokes.
    state = state if batch["watched"] else {}
    if step == 0:
        state.clear()
    elif batch["watched"]:
        _follow(model, layout, state, step)
    mask = None
    if (start is not None and start >= 0) or (own_trace and not state):
        given = model.inputs[1]
        mask = (
            torch.ones_like(given["input_ids"])
            if given.get("attention_mask") is None
            else given["attention_mask"]
        )
    if own_trace:
        if mask is not None:
            _start(batch, edits, state, len(mask), torch.device("cpu"), step)
        return edit_layers(model, layout, state["batch"], state["edits"], state)

    for index, layer in enumerate(edit["layer"] for edit in edits):
        output = (
            module_at(model, layout["head"]).output if layer is None else read_block(model, layout, layer)
        )
        if step > 0 and layer is not None and output.shape[1] > 1:
            raise ValueError("A saved intervention needs the key-value cache. Generate with use_cache=True.")
        with torch.no_grad(), full_precision():
            # A dictionary moves only once.
            edits[index]["shared"] = placed(edits[index]["shared"], output.device)
            if not state:
                _start(batch, edits, state, len(output), output.device, step)
                state["earlier"] = _from_start(output, mask, start)
            edit, edited = placed_edit(state["edits"], index, state, output.device), output.detach().clone()
            if layer is None:
                edited[:, -1] = edit_rows(model, layout, edit, edited[:, -1].float(), output.dtype, state)
            else:
                edit_block(model, layout, {**edit, "all_positions": start is not None}, edited, state)
        # A constant shift, so gradients still reach earlier layers.
        edited = edited + (output - output.detach())
        if layer is None:
            module_at(model, layout["head"]).output = edited
        else:
            write_block(model, layout, layer, edited)


def _from_start(output: Tensor, mask: Tensor | None, start: int | None) -> Tensor | None:
    """The positions before the last that are edited. A negative `start` counts from the end."""
    if start is None:
        return None
    rows, length = output.shape[:2]
    found = (
        (torch.arange(length) >= length + start).expand(rows, length)
        if mask is None
        else (mask > 0) & (mask.cumsum(1) > start)
    )
    if mask is not None and start > 1 and not bool(found[:, -1].all()):
        raise ValueError(
            f"start={start} is past the end of a prompt, or the prompts are padded on the right."
        )
    return found[:, :-1]


def _follow(model: Any, layout: dict[str, Any], state: State, step: int) -> None:
    """Show the schedule the token that the last step chose."""
    tokens = module_at(model, layout["embedding"]).input
    if not state or state["history"].shape[1] != step - 1:
        raise ValueError(
            "Under this schedule, apply every step in order from 0, with one bind() for each invoke."
        )
    observe(state, tokens[:, -1].to(state["device"]))


def _start(
    batch: dict[str, Any], edits: list[Edit], state: State, rows: int, device: torch.device, step: int
) -> None:
    def repeated(values: Any, *names: str) -> Any:
        return {**values, **{name: values[name].expand(rows, *values[name].shape[1:]) for name in names}}

    watched = batch["watched"] and repeated(batch["watched"], "sequences")
    whole: Any = {**batch, "prompt_of_row": torch.zeros(rows), "tracked": [], "watched": watched}
    begin(whole, state, device)
    state["history"] = state["history"].new_zeros(rows, step)
    state["edits"] = [
        {
            **repeated(e, "alpha", "keep_error"),
            "target": repeated(e["target"], *e["target"]),
            "rows": torch.arange(rows),
        }
        for e in edits
    ]
