"""Reaching a model's parts from inside a trace."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor


def module_at(model: Any, path: str) -> Any:
    for name in path.split("."):
        model = getattr(model, name)
    return model


def read_block(model: Any, layout: dict[str, Any], layer: int) -> Tensor:
    """The residual stream [rows, positions, d] as this block leaves it."""
    return module_at(model, layout["blocks"])[layer].output


def write_block(model: Any, layout: dict[str, Any], layer: int, hidden: Tensor) -> None:
    module_at(model, layout["blocks"])[layer].output = hidden


def full_precision() -> Any:
    """NDIF runs a job under autocast, which would round our float32 products to the model's dtype."""
    return torch.autocast("cuda", enabled=False)


def unembed(model: Any, layout: dict[str, Any], x: Tensor, dtype: torch.dtype) -> Tensor:
    """x·D, with no final norm, in the model's dtype."""
    return module_at(model, layout["head"])(x.to(dtype)).to(x.device)


def capped(logits: Tensor, layout: dict[str, Any]) -> Tensor:
    """The model's logits in float32, from its head's output."""
    cap = layout["softcap"]
    return torch.tanh(logits.float() / cap) * cap if cap else logits.float()


def padded(rows: list[list[int]], side: str) -> dict[str, Tensor]:
    """Model inputs for rows of token ids, padded on the "left" or "right"."""
    width = max(len(row) for row in rows)
    ids = torch.zeros(len(rows), width, dtype=torch.long)
    mask = torch.zeros(len(rows), width, dtype=torch.long)
    for index, row in enumerate(rows):
        span = slice(width - len(row), width) if side == "left" else slice(0, len(row))
        ids[index, span] = torch.tensor(row)
        mask[index, span] = 1
    return {"input_ids": ids, "attention_mask": mask}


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
