"""Solving α from a strength: the mean of ‖x̂′ − x̂‖/‖x‖ on clean activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from interv.traces.capture import read_layers
from interv.traces.edit import parameters
from interv.traces.model import padded, past_position_zero, placed


def calibrate(
    model: Any, layout: dict[str, Any], texts: list[list[int]], layer: int, requests: list[dict[str, Any]]
) -> list[dict[str, Tensor]]:
    """For each request, `alpha` at each of its strengths (NaN if out of reach) and the `least` strength."""
    inputs = padded(texts, "right")
    keep = past_position_zero(inputs["attention_mask"])

    def solve_all(output: Tensor) -> list[dict[str, Tensor]]:
        x = output[keep.to(output.device)].float()
        solved = []
        for request in requests:
            target = placed(request["target"], x.device)
            target = {name: value.expand(len(x), *value.shape) for name, value in target.items()}
            p = parameters(model, layout, output.dtype, placed(request["shared"], x.device), target)
            strength, scale = _strength_curve(x, request, p)
            solved.append(solve(strength, scale, request["strengths"]))
        return solved

    return read_layers(model, layout, inputs, [layer], solve_all)[0]


def _strength_curve(
    x: Tensor, method: dict[str, Any], p: dict[str, Any]
) -> tuple[Callable[[float], float], float]:
    """Strength as a function of α, and a change of α that moves x by about its own length."""
    z = method["encode"](x, p)
    reconstructed = method["decode"](z, p).clone()

    def change(alpha: float) -> Tensor:
        edited = method["decode"](method["edit"](z, x.new_full((len(x), 1), alpha), p), p)
        return ((edited - reconstructed) / x.norm(dim=1, keepdim=True)).cpu().double()

    def measured(alpha: float) -> float:
        return float(change(alpha).norm(dim=1).mean())

    start = change(0.0)
    scale = 1 / max(float((change(1.0) - start).norm(dim=1).mean()), 1e-9)
    slope = (change(scale) - start) / scale
    if not torch.allclose(change(-0.6 * scale), start - 0.6 * scale * slope, atol=1e-4, rtol=1e-3):
        return measured, scale
    # The paper's methods are all affine in α, so three numbers a position describe every α.
    aa, ab, bb = (start * start).sum(1), (start * slope).sum(1), (slope * slope).sum(1)

    def predicted(alpha: float) -> float:
        return float((aa + 2 * alpha * ab + alpha * alpha * bb).clamp(min=0).sqrt().mean())

    return predicted, scale


def solve(strength: Callable[[float], float], scale: float, wanted: list[float]) -> dict[str, Tensor]:
    """A positive strength takes the larger root of this V-shaped curve, and a negative one the smaller."""
    low, high = -4 * scale, 4 * scale
    for _ in range(60):
        third = (high - low) / 3
        if strength(low + third) < strength(high - third):
            high -= third
        else:
            low += third
    lowest = min(0.0, low, key=strength)
    alphas = [_root(strength, lowest, math.copysign(scale, value), abs(value)) for value in wanted]
    return {"alpha": torch.tensor(alphas, dtype=torch.float64), "least": torch.tensor(strength(lowest))}


def _root(strength: Callable[[float], float], near: float, step: float, wanted: float) -> float:
    if strength(near) >= wanted:
        return near if strength(near) - wanted < 1e-6 else math.nan
    far = near + step
    for _ in range(20):
        far = far if strength(far) >= wanted else 2 * far - near
    for _ in range(50):
        middle = (near + far) / 2
        near, far = (middle, far) if strength(middle) < wanted else (near, middle)
    return far if abs(strength(far) - wanted) < 1e-3 * wanted else math.nan
