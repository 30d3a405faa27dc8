"""Reaching a model's parts from inside a trace."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

COMPONENTS = ("heads", "attention", "mlp", "block")  # of a layer, in the order that a text reaches them


def module_at(model: Any, path: str) -> Any:
    for name in path.split("."):
        model = getattr(model, name)
    return model


def read_site(model: Any, layout: dict[str, Any], layer: int, component: str = "block") -> Tensor:
    """A component's output [rows, positions, d]. The heads' is what attention's last projection reads."""
    module = _component(model, layout, layer, component)
    if component == "heads":
        return module.input
    output = module.output
    module._returns_tensor = isinstance(output, torch.Tensor)  # spares `write_site` a second reading
    return output if module._returns_tensor else output[0]


def write_site(
    model: Any, layout: dict[str, Any], layer: int, hidden: Tensor, component: str = "block"
) -> None:
    """Replace what `read_site` has just given."""
    module = _component(model, layout, layer, component)
    if component == "heads":
        module.input = hidden
    else:
        module.output = hidden if module._returns_tensor else (hidden, *module.output[1:])


def _component(model: Any, layout: dict[str, Any], layer: int, component: str) -> Any:
    block = module_at(model, layout["blocks"])[layer]
    return block if component == "block" else module_at(block, layout["components"][component])


def skip_head(model: Any, layout: dict[str, Any], rows: int, device: torch.device, token: int = 0) -> None:
    """Put two logits in place of the head's, of which `token` is the larger.

    On NDIF, logits that a trace reads, assigns or is left with cross a socket each time. Those of a
    module that it calls cross once.
    """
    logits = torch.zeros(rows, 1, 2, device=device)
    logits[..., token] = 1
    module_at(model, layout["head"]).skip(logits)


def head_input(model: Any, layout: dict[str, Any]) -> Tensor:
    """What the head reads [rows, positions, d]. The head itself is skipped."""
    hidden = module_at(model, layout["head"]).input
    skip_head(model, layout, len(hidden), hidden.device)
    return hidden


def last_positions(layout: dict[str, Any], count: int) -> int | list[int]:
    """`logits_to_keep`. A number gives the head a view, which crosses the socket with its whole storage."""
    return list(range(-count, 0)) if "packing" in layout else count


def read_prompts(
    model: Any, layout: dict[str, Any], prompts: list[list[int]], prompt_of_row: Tensor, cache: Any
) -> None:
    """Fill a reserved cache for rows that are padded on the left, reading each of their prompts once."""
    inputs = padded(prompts, "right")  # so that a shared start, such as a system prompt, is equal to the bit
    with model.trace(**inputs, past_key_values=cache, use_cache=True, logits_to_keep=1):
        head_input(model, layout)
    for layer in cache.layers:
        if layer.is_initialized:  # some layers use another's keys
            layer.shift((1 - inputs["attention_mask"]).sum(1))
            layer.batch_select_indices(prompt_of_row)


def full_precision() -> Any:
    """NDIF runs a job under autocast, which would round our float32 products to the model's dtype."""
    return torch.autocast("cuda", enabled=False)


def unembed(model: Any, layout: dict[str, Any], x: Tensor, dtype: torch.dtype) -> Tensor:
    """x·D, with no final norm, in the model's dtype."""
    z = call_head(model, layout, x.to(dtype))
    return (
        z - call_head(model, layout, x.new_zeros(1, x.shape[-1], dtype=dtype)) if layout["head_bias"] else z
    )


def call_head(model: Any, layout: dict[str, Any], x: Tensor) -> Tensor:
    """The head's output, with its bias. A job on NDIF may hold a copy of the head, to spare the socket."""
    if "head_copy" in layout:
        weight, bias = layout["head_copy"]
        return torch.nn.functional.linear(x.to(weight), weight, bias).to(x.device)
    # A view would cross the socket with its whole storage.
    return module_at(model, layout["head"])(x.clone()).to(x.device)


def capped(logits: Tensor, layout: dict[str, Any]) -> Tensor:
    """The model's logits in float32, from its head's output: scaled and capped as the model does."""
    logits, cap = logits[..., : layout["vocabulary"]].float(), layout["softcap"]
    logits = logits if layout["scale"] == 1 else logits * layout["scale"]
    return torch.tanh(logits / cap) * cap if cap else logits


def padded(rows: list[list[int]], side: str) -> dict[str, Tensor]:
    """Model inputs for rows of token ids, padded on the "left" or "right"."""
    width = max(len(row) for row in rows)
    ids = torch.zeros(len(rows), width, dtype=torch.long)
    mask = torch.zeros(len(rows), width, dtype=torch.long)
    for index, row in enumerate(rows):
        span = slice(width - len(row), width) if side == "left" else slice(0, len(row))
        ids[index, span] = torch.tensor(row, dtype=torch.long)
        mask[index, span] = 1
    return {"input_ids": ids, "attention_mask": mask}


def left_padded(rows: list[list[int]]) -> dict[str, Tensor]:
    """Inputs for one forward pass, in which padding doesn't count as positions."""
    inputs = padded(rows, "left")
    return {**inputs, "position_ids": (inputs["attention_mask"].cumsum(1) - 1).clamp(min=0)}


def past_position_zero(mask: Tensor) -> Tensor:
    """Real positions but the first, whose activation is many times the usual size."""
    return (mask > 0) & (mask.cumsum(1) > 1)


def placed(tensors: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
    """The dict with its tensors on `device`, and its floating-point ones in float32."""
    moved = dict(tensors)
    for name, value in tensors.items():
        if isinstance(value, torch.Tensor):
            moved[name] = value.to(device, torch.float32 if value.is_floating_point() else value.dtype)
    return moved
