"""Evidence that a model's parts are where its layout says, and that an edit takes effect where it runs.

A wrong guess, or a sandbox that loses an edit, would give plausible numbers and no error.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from interv.traces.forced_tokens import log_probabilities
from interv.traces.generate import generate
from interv.traces.judge import read_logits
from interv.traces.model import call_head, capped, module_at, padded, read_site, unembed, write_site

if TYPE_CHECKING:
    from interv.traces.edit import State
    from interv.traces.types import Batch


def prove(model: Any, layout: dict[str, Any], layers: int, batch: Batch, **options: Any) -> dict[str, Any]:
    """The model's `dtype`, and `errors`: how far off each check is, up to the first that rules it out.

    The measure is one plain pass over each of the batch's texts, whose rows follow one that ends at once.
    In half precision, `noise` is how far rounding alone moves that pass. `options` are those of `generate`.
    """
    seen: dict[str, Tensor] = {}
    with model.trace(**padded([[2, 3, 4]], "right"), use_cache=False, logits_to_keep=1):
        _edit_and_observe(model, layout, layers, batch["width"], seen)
    errors = {"stream": 0.0 if "edited" in seen else math.inf}
    proof = {**seen, "dtype": str(seen["clean"].dtype).removeprefix("torch."), "errors": errors}
    if errors["stream"]:
        return proof
    errors["edit"] = 0.0 if torch.equal(seen["edited"], seen["received"]) else math.inf
    if errors["edit"]:
        return proof

    steps = batch["steps"]
    stepped: list[Tensor] = []
    tokens = generate(model, layout, batch, [], logits=stepped, force=_end_first_row, **options)["tokens"]
    rows = [prompt + new[:-1] for prompt, new in zip(batch["prompts"], tokens[1:].tolist(), strict=True)]
    passes: list[Tensor] = []
    for row in rows:
        with model.trace(**padded([row], "right"), use_cache=False, logits_to_keep=steps):
            passes.append(_both_ways(model, layout, layers, steps))
    by_parts, plain = torch.stack(passes, 1)
    together = read_logits(model, layout, rows, [steps] * len(rows), _whole).view_as(plain)
    found = {"parts": by_parts, "cache": torch.stack(stepped, 1)[1:], "padding": together}
    if "packing" in layout:  # the last row shares its prompt with the first, whose tokens it mustn't see
        packed: list[Tensor] = []
        answers = torch.cat([tokens[1:2], tokens[1:]]).long()
        log_probabilities(model, layout, batch, [], answers, torch.full((3,), steps), logits=packed)
        found["packing"] = torch.stack(packed, 1)[1:]
    for check, logits in found.items():
        errors[check] = _error(logits.cpu(), plain, seen["clean"].dtype)
    if seen["clean"].dtype != torch.float32:
        rerounded: list[Tensor] = []
        for row in rows:
            with model.trace(**padded([row], "right"), use_cache=False, logits_to_keep=steps):
                rerounded.append(_rounded_otherwise(model, layout, steps))
        proof["noise"] = _error(torch.cat(rerounded), plain, seen["clean"].dtype)
    return proof


def prove_components(model: Any, layout: dict[str, Any], sites: list[list[Any]]) -> dict[str, Tensor]:
    """Whether each layer's component is a `branch`: a vector for each position, which its block takes in.

    Zeroing it must change the block's output, and leave the residual stream, which some modules include.
    """
    inputs, branches = padded([[2, 3, 4]], "right"), []
    for layer, component in sites:
        seen: list[Tensor] = []
        for zeroed in (None, component):
            with model.trace(**inputs, use_cache=False, logits_to_keep=1):
                _block_output(model, layout, layer, zeroed, seen)
        clean, without = seen
        varies = float(without.std(0).norm()) > 1e-3 * float(clean.std(0).norm())
        branches.append(varies and not torch.equal(clean, without))
    return {"branch": torch.tensor(branches)}


def _block_output(
    model: Any, layout: dict[str, Any], layer: int, zeroed: str | None, seen: list[Tensor]
) -> None:
    if zeroed:
        output = read_site(model, layout, layer, zeroed)
        if output.dim() == 3 and output.shape[:2] == (1, 3):
            write_site(model, layout, layer, torch.zeros_like(output), zeroed)
    seen.append(read_site(model, layout, layer)[0].float().cpu().clone())


def _end_first_row(logits: Tensor, step: int, state: State) -> tuple[Tensor, Tensor]:
    return logits.argmax(1), state["rows"] > 0


def _edit_and_observe(
    model: Any, layout: dict[str, Any], layers: int, width: int, seen: dict[str, Tensor]
) -> None:
    """The first block's `clean` output, its `edited` one, and what the next module `received`."""
    clean = read_site(model, layout, 0)
    seen["clean"] = clean.cpu().clone()
    if clean.shape != (1, 3, width):
        return
    unembed(model, layout, clean[:, -1], clean.dtype)  # as a lens does; it is after this that edits get lost
    edited = clean.clone()
    edited[:, -1] = 1 - 2 * clean[:, -1]
    seen["edited"] = edited.cpu().clone()
    write_site(model, layout, 0, edited)
    following = module_at(model, layout["blocks"])[1] if layers > 1 else module_at(model, layout["norm"])
    seen["received"] = following.input.cpu().clone()
    for layer in range(1, layers):  # this raises if the model skips one
        read_site(model, layout, layer)


def _both_ways(model: Any, layout: dict[str, Any], layers: int, steps: int) -> Tensor:
    """The last positions' logits [2, steps, V]: by our own reading of the last block, and the model's.

    Ours go through the copy of the head, if there is one.
    """
    x = read_site(model, layout, layers - 1)[:, -steps:].clone()
    ours = capped(call_head(model, layout, layout["gain"] * module_at(model, layout["norm"])(x)), layout)
    return torch.cat([ours.cpu(), model.output.logits[:, -steps:].float().cpu()])


def _rounded_otherwise(model: Any, layout: dict[str, Any], steps: int) -> Tensor:
    """The last positions' logits [1, steps, V], after the first block's output is moved by its last digit."""
    x = read_site(model, layout, 0)
    signs = 1 - 2 * (torch.arange(x.shape[2], device=x.device) % 2)
    write_site(model, layout, 0, x + x * signs * torch.finfo(x.dtype).eps)
    return model.output.logits[:, -steps:].float().cpu()


def _whole(logits: Tensor, _: slice) -> Tensor:
    return logits


def _error(logits: Tensor, expected: Tensor, dtype: torch.dtype) -> float:
    """The worst row's relative error [rows, steps, V], beyond rounding and a shift that softmax ignores."""
    rounding = torch.finfo(dtype).eps * expected.square().mean(2).sqrt()
    errors = ((logits - expected).std(2) - rounding) / expected.std(2).clamp(min=1e-12)
    # In half precision, one step's choice of experts may flip.
    return float((errors if dtype == torch.float32 else errors.median(1).values).max())
