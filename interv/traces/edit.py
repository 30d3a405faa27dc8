"""Section 3.1 of the paper at one step: z = f(x), z′ = Edit(z), x̂′ = g(z′). Every generation shares it.

`state` lasts between a batch's steps. It starts with `prompt`, a mask [rows, positions] of the tokens that
aren't padding. A site is a layer and one of its components.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from interv.traces.model import (
    COMPONENTS,
    full_precision,
    past_position_zero,
    placed,
    read_site,
    unembed,
    write_site,
)
from interv.traces.schedule import begin_watch, watch

if TYPE_CHECKING:
    from interv.traces.types import Batch, Edit, Params

State = dict[str, Any]
_BY_ROW = ("rows", "history", "live", "length", "probability", "distance", "direction", "sites", "open")
_POSITIONS_TOGETHER = 256  # z can be as wide as the vocabulary


def reaches_prompt(edits: list[Edit]) -> bool:
    """Whether an edit needs the prompt before its last token, so that rows can't share its cache."""
    return any(
        edit["positions"] not in ("last", "reply") or edit["gate"] or edit["functions"]["trace"]
        for edit in edits
    )


def sites(edits: list[Edit], gates: bool) -> list[tuple[int, str]]:
    """Where the edits apply, and perhaps where their gates read, in the order that a text reaches them."""
    parts: list[Any] = [*edits, *(edit["gate"] for edit in edits if gates and edit["gate"])]
    found = {(part["layer"], part["component"]) for part in parts if part["layer"] is not None}
    return sorted(found, key=lambda site: (site[0], ("trace", *COMPONENTS).index(site[1])))


def edit_layers(model: Any, layout: dict[str, Any], batch: Batch, edits: list[Edit], state: State) -> None:
    """Make this step's edits inside the model. Call it before reading anything that follows the blocks."""
    for layer, component in sites(edits, gates=_step(state) == 0):
        if component == "trace":
            begin(batch, state, torch.device("cpu"))  # nothing may be read first, so its device isn't known
            run_own_traces(model, edits, layer, state)
            continue
        output = read_site(model, layout, layer, component)
        begin(batch, state, output.device)
        write_site(
            model, layout, layer, edit_site(model, layout, edits, layer, component, output, state), component
        )


def edit_site(
    model: Any,
    layout: dict[str, Any],
    edits: list[Edit],
    layer: int,
    component: str,
    output: Tensor,
    state: State,
) -> Tensor:
    """An edited copy of a site's output [rows, positions, d]. The change is added to the statistics."""
    with torch.no_grad(), full_precision():
        hidden = output.detach().clone()
        for index, edit in enumerate(edits):
            gate = edit["gate"]
            if gate and _step(state) == 0 and (gate["layer"], gate["component"]) == (layer, component):
                _decide_gate(edit, index, hidden, state)
        for index, edit in enumerate(edits):
            if (edit["layer"], edit["component"]) == (layer, component):
                _edit_positions(model, layout, placed_edit(edits, index, state, hidden.device), hidden, state)

        x, edited = (each[:, -1].float().to(state["device"]) for each in (output, hidden))
        change = torch.where(state["live"][:, None], (edited - x) / state["sites"][:, None], 0.0)
        state["distance"] += torch.where(
            state["live"], change.norm(dim=1) / x.norm(dim=1).clamp(min=1e-30), 0.0
        )
        if component != "heads":  # their outputs aren't directions of the residual stream
            state["direction"] += change
    return hidden


def edit_logits(
    model: Any, layout: dict[str, Any], edits: list[Edit], logits: Tensor, dtype: torch.dtype, state: State
) -> None:
    """Make this step's edits to the model's final logits [rows, V], in place. `dtype` is the model's."""
    for index in [index for index, edit in enumerate(edits) if edit["layer"] is None]:
        edit = placed_edit(edits, index, state, logits.device)
        if _applies(edit, state):
            logits[edit["rows"]] = _edited(model, layout, edit, logits[edit["rows"]], dtype, state)


def run_own_traces(model: Any, edits: list[Edit], layer: int, state: State) -> None:
    """A user's nnsight code, which has its whole batch."""
    for index, given in enumerate(edits):
        if (given["layer"], given["component"]) == (layer, "trace"):
            edit = placed_edit(edits, index, state, state["device"])
            where = {"layer": layer, "step": _step(state), "state": state["own"].setdefault(edit["name"], {})}
            p, share = _scheduled(edit, {**edit["shared"], **edit["target"], **where}, state)
            trace: Any = edit["functions"]["trace"]
            with torch.no_grad():
                trace(model, edit["alpha"] if share is None else edit["alpha"] * share, p)


def begin(batch: Batch, state: State, device: torch.device) -> None:
    """Set up the rows' state on the first activation's device, which isn't known before the trace."""
    if "device" in state:
        return
    rows = len(batch["prompt_of_row"])
    state.update(
        device=device,
        batch=placed(batch, device),
        word_edges=batch["word_edges"] and placed(batch["word_edges"], device),
        rows=torch.arange(rows, device=device),  # of the batch, which are still in the state
        history=torch.zeros(rows, 0, dtype=torch.long, device=device),  # the generated tokens
        live=torch.ones(rows, dtype=torch.bool, device=device),
        length=torch.zeros(rows, dtype=torch.long, device=device),
        probability=torch.zeros(rows, len(batch["tracked"]), device=device),
        distance=torch.zeros(rows, device=device),
        direction=torch.zeros(rows, batch["width"], device=device),
        sites=batch["sites"].to(device),
        open=torch.ones(rows, dtype=torch.bool, device=device),  # whether all of a row's gates are
        opened={},  # by edit
        placed={},
        own={},  # what each user's trace keeps
    )


def keep_rows(state: State, kept: Tensor) -> list[Edit]:
    """Leave only these of its rows in the state, after a step. Returns their edits."""
    place = torch.full_like(state["rows"], -1).index_put_(
        (kept,), torch.arange(len(kept), device=kept.device)
    )
    state.update({name: state[name][kept] for name in _BY_ROW})
    edits: list[Any] = []
    for _, edit in sorted(state["placed"].items()):
        rows = place.to(edit["rows"].device)[edit["rows"]]
        if len(own := (rows >= 0).nonzero()[:, 0]):
            edits.append({**of_rows(edit, own), "rows": rows[own]})
    state["placed"] = dict(enumerate(edits))
    return edits


def of_rows(edit: Edit, own: Tensor) -> Any:
    """The edit for these places among its rows, less `rows` itself."""

    def picked(values: Any) -> Any:
        if isinstance(values, dict):
            return {name: picked(value) for name, value in values.items()}
        return None if values is None else values[own.to(values.device)]

    by_row: Any = edit
    return {
        **edit,
        **{name: picked(by_row[name]) for name in ("alpha", "scale", "keep_error", "target", "watch")},
    }


def observe(state: State, chosen: Tensor) -> None:
    """Take in the token that each row chose."""
    state["history"] = torch.cat([state["history"], chosen[:, None]], 1)
    for edit in state["placed"].values():
        if edit["watch"]:
            watch(edit["watch"], state["history"][edit["rows"].to(state["device"])], state["word_edges"])


def placed_edit(edits: list[Edit], index: int, state: State, device: torch.device) -> Edit:
    """The edit with its tensors on the device of what it edits. They move once."""
    if index not in state["placed"]:
        given = edits[index]
        edit = placed(given, device)
        edit.update(shared=placed(given["shared"], device), target=placed(given["target"], device))
        if given["watch"]:
            edit["watch"] = begin_watch(given["watch"]["sequences"].to(state["device"]))
        if given["gate"]:
            opened = state["opened"][index].to(device)[:, None].float()
            edit["scale"] = opened if edit["scale"] is None else opened * edit["scale"]
        state["placed"][index] = edit
    return state["placed"][index]


def parameters(
    model: Any, layout: dict[str, Any], dtype: torch.dtype, shared: Params, target: Params
) -> Params:
    """The `p` that a method's functions receive."""

    def head(x: Tensor) -> Tensor:
        return unembed(model, layout, x, dtype)

    return {**shared, **target, "unembed": head}


def _step(state: State) -> int:
    return state["history"].shape[1] if "history" in state else 0


def _applies(edit: Edit, state: State) -> bool:
    """Step 0 reads the prompt, and each later step a token of the reply."""
    return edit["positions"] != ("reply" if _step(state) == 0 else "prompt")


def _decide_gate(edit: Edit, index: int, hidden: Tensor, state: State) -> None:
    """A probe reads the mean over the prompt, without position 0 unless that is all of it."""
    rows, gate = edit["rows"].to(hidden.device), placed(edit["gate"] or {}, hidden.device)
    read = past_position_zero(state["prompt"]).to(hidden.device)[rows]
    read[:, -1] = True
    mean = hidden[rows].float().masked_fill(~read[..., None], 0).sum(1) / read.sum(1, keepdim=True)
    state["opened"][index] = (mean @ gate["weight"] + gate["bias"] > 0).to(state["device"])
    state["open"][rows.to(state["device"])] &= state["opened"][index]


def _edit_positions(model: Any, layout: dict[str, Any], edit: Edit, hidden: Tensor, state: State) -> None:
    rows, dtype = edit["rows"], hidden.dtype
    if not _applies(edit, state):
        return
    if _step(state) > 0 or edit["positions"] == "last":
        hidden[rows, -1] = _edited(model, layout, edit, hidden[rows, -1].float(), dtype, state).to(dtype)
        return
    # A cache may hold the prompt's start.
    chosen = _prompt_positions(edit["positions"], state)[:, -hidden.shape[1] :]
    for part in chosen.to(hidden.device)[rows].nonzero().split(_POSITIONS_TOGETHER):
        own, position = part.unbind(1)
        if len(own):
            x = hidden[rows[own], position].float()
            hidden[rows[own], position] = _edited(model, layout, edit, x, dtype, state, own).to(dtype)


def _prompt_positions(positions: str, state: State) -> Tensor:
    """A mask [rows, positions]. `every` is as in llama.cpp, and `start` as the user's trace has it."""
    if positions == "start":
        return state["start"]
    chosen = state["prompt"] > 0 if positions == "every" else past_position_zero(state["prompt"])
    if positions == "all":
        chosen[:, -1] = True
    return chosen


def _edited(
    model: Any,
    layout: dict[str, Any],
    edit: Edit,
    x: Tensor,
    dtype: torch.dtype,
    state: State,
    own: Tensor | None = None,
) -> Tensor:
    """x̂′ for x [n, d]: one position of each of the edit's rows, or of the rows at the places `own`."""
    method, alpha, keep_error = edit["functions"], edit["alpha"], edit["keep_error"]
    p, share = _scheduled(edit, parameters(model, layout, dtype, edit["shared"], edit["target"]), state)
    if own is not None:
        p = {**p, **{name: p[name][own] for name in edit["target"]}}
        alpha, keep_error, share = alpha[own], keep_error[own], None if share is None else share[own]
    z = method["encode"](x, p)
    reconstructed = method["decode"](z, p).clone() if edit["reconstructs"] else x
    edited = method["decode"](method["edit"](z, alpha.nan_to_num(0.0), p), p)
    if edit["reconstructs"]:
        edited = torch.where(alpha.isnan(), reconstructed, edited)
        edited = torch.where(keep_error, edited + (x - reconstructed), edited)
    return edited if share is None else x.lerp(edited, share)


def _scheduled(edit: Edit, p: Params, state: State) -> tuple[Params, Tensor | None]:
    """This step's parameters, and the share of the edit that each row gets [rows, 1], if not the whole."""
    if edit["schedule"] is None:
        return p, edit["scale"]
    device, follow = edit["rows"].device, edit["functions"]["follow"]
    now: dict[str, Any] = {"step": _step(state), "steps": state["batch"]["steps"]}
    if watched := edit["watch"]:
        now.update({name: watched[name][:, None].to(device) for name in ("hit", "paused", "restart")})
        now["begun"] = torch.zeros_like(now["hit"])
        if follow:
            p, now["begun"] = follow(state["history"].to(device)[edit["rows"]], p)
    share = edit["schedule"](**{name: now[name] for name in edit["reads"]})
    if isinstance(share, int | float):  # copying a number there would make the host wait for the GPU
        share = torch.full((), share, device=device)
    share = torch.as_tensor(share, device=device).float().expand(len(edit["rows"]), 1)
    return p, share if edit["scale"] is None else share * edit["scale"]
