"""One step of a saved intervention, inside a trace that the user wrote and that picks its own tokens."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from interv.traces.edit import begin, edit_block, edit_rows, observe, placed_edit
from interv.traces.model import full_precision, module_at, past_position_zero, placed


def apply(
    model: Any,
    layout: dict[str, Any],
    batch: dict[str, Any],
    intervention: dict[str, Any],
    state: dict[str, Any],
    step: int,
) -> None:
    """`batch` and `intervention` are those of `generate` for a single row. `state` lasts between steps."""
    mask = None
    if step == 0 and intervention["all_positions"]:
        mask = model.inputs[1].get("attention_mask")
    if batch["watched"]:
        _follow(model, layout, state, step)

    layer = intervention["layer"]
    module = module_at(model, layout["head"]) if layer is None else module_at(model, layout["blocks"])[layer]
    output = module.output
    if step > 0 and layer is not None and output.shape[1] > 1:
        raise ValueError("A saved intervention needs the key-value cache. Generate with use_cache=True.")
    with torch.no_grad(), full_precision():
        # Only a schedule that watches the text needs to remember it. Others can serve several invokes.
        state = state if batch["watched"] else {}
        if step == 0 or not state:
            _start(batch, intervention, state, output, mask)
        here, edited = placed_edit([state["intervention"]], 0, state, output.device), output.detach().clone()
        if layer is None:
            edited[:, -1] = edit_rows(model, layout, here, edited[:, -1].float(), output.dtype, state)
        else:
            edit_block(model, layout, here, edited, state)
    # The edit counts as a constant shift, so gradients still reach earlier layers.
    module.output = edited + (output - output.detach())


def _follow(model: Any, layout: dict[str, Any], state: dict[str, Any], step: int) -> None:
    """Show the schedule the token that the last step chose."""
    if step == 0:
        return
    tokens = module_at(model, layout["embedding"]).input
    if state.get("step") != step - 1:
        raise ValueError(
            "Under this schedule, apply every step in order from 0, with one bind() for each invoke."
        )
    state["step"] = step
    observe(state, tokens[:, -1].to(state["device"]))


def _start(
    batch: dict[str, Any], intervention: dict[str, Any], state: dict[str, Any], output: Tensor, mask: Any
) -> None:
    rows = len(output)
    intervention["shared"] = placed(intervention["shared"], output.device)  # a dictionary moves only once

    def repeated(values: dict[str, Any]) -> dict[str, Any]:
        return {n: v.expand(rows, *v.shape[1:]) if isinstance(v, Tensor) else v for n, v in values.items()}

    watched = batch["watched"] and {
        **batch["watched"],
        **repeated({"sequences": batch["watched"]["sequences"]}),
    }
    state.clear()
    begin({**batch, "prompt_of_row": torch.zeros(rows), "watched": watched}, state, output.device)
    state.update(
        step=0,
        earlier=past_position_zero(torch.ones(output.shape[:2]) if mask is None else mask)[:, :-1],
        intervention={
            **repeated(intervention),
            "target": repeated(intervention["target"]),
            "rows": torch.arange(rows),
        },
    )
