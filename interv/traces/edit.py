"""Section 3.1 of the paper at one step: z = f(x), z′ = Edit(z), x̂′ = g(z′). Every generation shares it.

`state` lasts between a batch's steps. It starts with `earlier`, a mask [rows, positions − 1] of the prompt's
positions that `all_positions` edits.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from interv.traces.model import full_precision, placed, read_block, unembed, write_block
from interv.traces.schedule import right_aligned, watch

if TYPE_CHECKING:
    from interv.traces.types import Batch, Edit, Params

State = dict[str, Any]
_BY_ROW = (
    "rows",
    "history",
    "live",
    "hit",
    "paused",
    "restart",
    "length",
    "probability",
    "distance",
    "direction",
)


def reaches_prompt(edits: list[Edit]) -> bool:
    """Whether an edit may change the prompt before its last token, so that rows can't share its cache."""
    return any(edit["all_positions"] or edit["functions"]["trace"] for edit in edits)


def edit_layers(model: Any, layout: dict[str, Any], batch: Batch, edits: list[Edit], state: State) -> None:
    """Make this step's edits inside the model. Call it before reading anything that follows the blocks."""
    for layer in sorted({edit["layer"] for edit in edits if edit["layer"] is not None}):
        indices = [index for index, edit in enumerate(edits) if edit["layer"] == layer]
        if edits[indices[0]]["functions"]["trace"]:  # it has its batch to itself
            _run_own_trace(model, batch, edits, indices[0], state)
            continue
        hidden = read_block(model, layout, layer)
        with torch.no_grad(), full_precision():
            hidden = hidden.clone()
            begin(batch, state, hidden.device)
            for index in indices:
                edit_block(model, layout, placed_edit(edits, index, state, hidden.device), hidden, state)
        write_block(model, layout, layer, hidden)


def edit_logits(
    model: Any, layout: dict[str, Any], edits: list[Edit], logits: Tensor, dtype: torch.dtype, state: State
) -> None:
    """Make this step's edits to the model's final logits [rows, V], in place. `dtype` is the model's."""
    for index in [index for index, edit in enumerate(edits) if edit["layer"] is None]:
        edit = placed_edit(edits, index, state, logits.device)
        logits[edit["rows"]] = edit_rows(model, layout, edit, logits[edit["rows"]], dtype, state)


def begin(batch: Batch, state: State, device: torch.device) -> None:
    """Set up the rows' state on the first activation's device, which isn't known before the trace."""
    if "device" in state:
        return
    rows, watched = len(batch["prompt_of_row"]), batch["watched"] and placed(batch["watched"], device)
    state.update(
        device=device,
        batch=placed(batch, device),
        watched=watched and {**watched, "sequences": right_aligned(watched["sequences"])},
        rows=torch.arange(rows, device=device),  # of the batch, which are still in the state
        history=torch.zeros(rows, 0, dtype=torch.long, device=device),  # the generated tokens
        live=torch.ones(rows, dtype=torch.bool, device=device),
        hit=torch.zeros(rows, dtype=torch.bool, device=device),
        paused=torch.zeros(rows, dtype=torch.bool, device=device),
        restart=torch.full((rows,), -1, device=device),
        length=torch.zeros(rows, dtype=torch.long, device=device),
        probability=torch.zeros(rows, len(batch["tracked"]), device=device),
        distance=torch.zeros(rows, device=device),
        direction=torch.zeros(rows, batch["width"], device=device),
        placed={},
    )


def keep_rows(state: State, kept: Tensor) -> list[Edit]:
    """Leave only these of its rows in the state, after a step. Returns their edits."""
    place = torch.full_like(state["rows"], -1).index_put_(
        (kept,), torch.arange(len(kept), device=kept.device)
    )
    state.update({name: state[name][kept] for name in _BY_ROW})
    if state["watched"]:
        state["watched"] = {**state["watched"], "sequences": state["watched"]["sequences"][kept]}
    edits: list[Any] = []
    for edit in state["placed"].values():
        rows = place.to(edit["rows"].device)[edit["rows"]]
        if (own := rows >= 0).any():
            target = {name: value[own] for name, value in edit["target"].items()}
            doses = {name: edit[name][own] for name in ("alpha", "keep_error")}
            edits.append({**edit, **doses, "rows": rows[own], "target": target})
    state["placed"] = dict(enumerate(edits))
    return edits


def observe(state: State, chosen: Tensor) -> None:
    """Take in the token that each row chose."""
    state["history"] = torch.cat([state["history"], chosen[:, None]], 1)
    if state["watched"]:
        watch(state)


def placed_edit(edits: list[Edit], index: int, state: State, device: torch.device) -> Edit:
    """The edit with its tensors on the device of what it edits. They move once."""
    if index not in state["placed"]:
        edit = edits[index]
        nested = {"shared": placed(edit["shared"], device), "target": placed(edit["target"], device)}
        state["placed"][index] = {**placed(edit, device), **nested}
    return state["placed"][index]


def parameters(
    model: Any, layout: dict[str, Any], dtype: torch.dtype, shared: Params, target: Params
) -> Params:
    """The `p` that a method's functions receive."""

    def head(x: Tensor) -> Tensor:
        return unembed(model, layout, x, dtype)

    return {**shared, **target, "unembed": head}


def edit_block(model: Any, layout: dict[str, Any], edit: Edit, hidden: Tensor, state: State) -> None:
    """Edit our copy of a block's output [rows, positions, d], and add the change to the statistics."""
    rows = edit["rows"]
    if hidden.shape[1] > 1 and edit["all_positions"]:
        earlier = state["earlier"].to(hidden.device)[rows]
        for position in earlier.any(0).nonzero()[:, 0].tolist():
            x = hidden[rows, position].float()
            edited = edit_rows(model, layout, edit, x, hidden.dtype, state)
            hidden[rows, position] = torch.where(earlier[:, position, None], edited, x).to(hidden.dtype)

    x = hidden[rows, -1].float()
    edited = edit_rows(model, layout, edit, x, hidden.dtype, state).to(hidden.dtype)
    hidden[rows, -1] = edited
    rows, change = rows.to(state["device"]), (edited.float() - x).to(state["device"]) / edit["span"]
    distance, live = change.norm(dim=1) / x.norm(dim=1).to(state["device"]), state["live"][rows]
    state["distance"][rows] += torch.where(live, distance, 0.0)
    state["direction"][rows] += torch.where(live[:, None], change, 0.0)


def edit_rows(
    model: Any, layout: dict[str, Any], edit: Edit, x: Tensor, dtype: torch.dtype, state: State
) -> Tensor:
    """x̂′ for one position of an edit's rows [n, d], under its schedule."""
    method, alpha = edit["functions"], edit["alpha"]
    p, share = _scheduled(edit, parameters(model, layout, dtype, edit["shared"], edit["target"]), state)
    z = method["encode"](x, p)
    reconstructed = method["decode"](z, p).clone() if edit["reconstructs"] else x
    edited = method["decode"](method["edit"](z, alpha.nan_to_num(0.0), p), p)
    if edit["reconstructs"]:
        edited = torch.where(alpha.isnan(), reconstructed, edited)
        edited = torch.where(edit["keep_error"], edited + (x - reconstructed), edited)
    return edited if share is None else x.lerp(edited, share)


def _scheduled(edit: Edit, p: Params, state: State) -> tuple[Params, Tensor | None]:
    """This step's parameters, and the share of the edit that each row gets [rows, 1]."""
    if edit["schedule"] is None:
        return p, None
    device, rows, follow = edit["rows"].device, edit["rows"].to(state["device"]), edit["functions"]["follow"]
    now = {name: state[name][rows, None].to(device) for name in ("hit", "paused", "restart")}
    now.update(step=state["history"].shape[1], steps=state["batch"]["steps"])
    now["begun"] = torch.zeros_like(now["hit"])
    if edit["watches"] and follow:
        p, now["begun"] = follow(state["history"][rows].to(device), p)
    share = edit["schedule"](**{name: now[name] for name in edit["reads"]})
    return p, torch.as_tensor(share, device=device).float().expand(len(rows), 1)


def _run_own_trace(model: Any, batch: Batch, edits: list[Edit], index: int, state: State) -> None:
    """A user's nnsight code. Nothing may be read before it, so its device isn't known."""
    begin(batch, state, torch.device("cpu"))
    edit = placed_edit(edits, index, state, state["device"])
    where = {"layer": edit["layer"], "step": state["history"].shape[1]}
    p, share = _scheduled(edit, {**edit["shared"], **edit["target"], **where}, state)
    trace: Any = edit["functions"]["trace"]
    with torch.no_grad():
        trace(model, edit["alpha"] if share is None else edit["alpha"] * share, p)
