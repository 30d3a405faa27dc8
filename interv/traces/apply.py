"""One step of an intervention, inside a trace that the user wrote and that picks its own tokens."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from interv.traces.edit import (
    begin,
    edit_logits,
    edit_site,
    observe,
    of_rows,
    reaches_prompt,
    run_own_traces,
    sites,
)
from interv.traces.model import full_precision, module_at, placed, read_site, write_site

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
    own_trace = any(edit["functions"]["trace"] for edit in edits)
    if start is not None and (own_trace or any(edit["schedule"] or edit["layer"] is None for edit in edits)):
        raise ValueError("start= needs an edit of a layer's output, under the schedule always.")
    start, watches = None if step else start, any(edit["watch"] for edit in edits)
    # An edit that remembers nothing between steps can serve several invokes.
    if not (watches or own_trace or any(edit["gate"] for edit in edits)):
        state = {}
    elif step == 0:
        state.clear()
    else:
        _follow(model, layout, state, step, watches)
    mask = None
    if step == 0 and (reaches_prompt(edits) or (start is not None and start >= 0)):
        given = model.inputs[1]
        mask = given.get("attention_mask")
        mask = torch.ones_like(given["input_ids"]) if mask is None else mask

    for layer, component in sites(edits, gates=step == 0):
        if component == "trace":
            if mask is not None:
                begin_rows(batch, edits, state, mask, mask, step, start)
            run_own_traces(model, state["edits"], layer, state)
            continue
        output = read_site(model, layout, layer, component)
        if step > 0 and output.shape[1] > 1:
            raise ValueError("A saved intervention needs the key-value cache. Generate with use_cache=True.")
        for edit in edits:
            if edit["layer"] == layer:  # a dictionary moves only once
                edit["shared"] = placed(edit["shared"], output.device)
        begin_rows(batch, edits, state, output, mask, step, start)
        edited = edit_site(model, layout, state["edits"], layer, component, output, state)
        # A constant shift, so gradients still reach earlier layers.
        write_site(model, layout, layer, edited + (output - output.detach()), component)

    if any(edit["layer"] is None for edit in edits):
        output = module_at(model, layout["head"]).output
        begin_rows(batch, edits, state, output, mask, step, start)
        with torch.no_grad(), full_precision():
            edited, logits = output.detach().clone(), output[:, -1].detach().float().clone()
            edit_logits(model, layout, state["edits"], logits, output.dtype, state)
            edited[:, -1] = logits
        module_at(model, layout["head"]).output = edited + (output - output.detach())


def _follow(model: Any, layout: dict[str, Any], state: State, step: int, watches: bool) -> None:
    """Go on to this step. A schedule that watches is shown the token that the last step chose."""
    if not state or (watches and state["history"].shape[1] != step - 1):
        raise ValueError("For this edit, apply every step in order from 0, with one bind() for each invoke.")
    if watches:
        observe(state, module_at(model, layout["embedding"]).input[:, -1].to(state["device"]))
    else:
        state["history"] = state["history"].new_zeros(len(state["rows"]), step)


def begin_rows(
    batch: dict[str, Any],
    edits: list[Edit],
    state: State,
    output: Tensor,
    mask: Tensor | None,
    step: int,
    start: int | None,
) -> None:
    """Set up the state, once the first `output` [rows, positions, ...] shows the batch's shape."""
    if state:
        return
    first = torch.zeros(len(output), dtype=torch.long)
    whole: Any = {**batch, "prompt_of_row": first, "tracked": [], "sites": batch["sites"][first]}
    begin(whole, state, output.device)
    state.update(history=state["history"].new_zeros(len(output), step), prompt=mask)
    state["edits"] = [{**of_rows(edit, first), "rows": torch.arange(len(output))} for edit in edits]
    if start is not None:
        state["start"] = _from_start(output, mask, start)
        state["edits"] = [{**edit, "positions": "start"} for edit in state["edits"]]


def _from_start(output: Tensor, mask: Tensor | None, start: int) -> Tensor:
    """The positions that are edited. A negative `start` counts from the end."""
    rows, length = output.shape[:2]
    if mask is None or start < 0:
        return (torch.arange(length) >= length + start).expand(rows, length)
    found = (mask > 0) & (mask.cumsum(1) > start)
    if start > 1 and not bool(found[:, -1].all()):
        raise ValueError(
            f"start={start} is past the end of a prompt, or the prompts are padded on the right."
        )
    found[:, -1] = True
    return found
