"""The reading half of section 3.1: the largest entries of z = f(x) at each position of a text."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torch import Tensor

from interv.traces.capture import read_layers
from interv.traces.edit import parameters
from interv.traces.model import call_head, module_at, padded, placed

if TYPE_CHECKING:
    from interv.traces.types import Reader

POSITIONS_TOGETHER = 256  # z is as wide as the vocabulary or the dictionary


def top_features(
    model: Any, layout: dict[str, Any], ids: list[int], readers: list[Reader], top: int
) -> list[dict[str, list[list[Any]]]]:
    """For each reader, `features` and `values` [positions, top]. Readers are sorted by layer."""
    layers = sorted({reader["layer"] for reader in readers})
    remaining = list(layers)

    def read(output: Tensor) -> list[dict[str, list[list[Any]]]]:
        layer = remaining.pop(0)
        return [_top(model, layout, output[0], reader, top) for reader in readers if reader["layer"] == layer]

    return [found for at in read_layers(model, layout, padded([ids], "right"), layers, read) for found in at]


def _top(model: Any, layout: dict[str, Any], x: Tensor, reader: Reader, top: int) -> dict[str, Any]:
    p = parameters(model, layout, x.dtype, placed(reader["shared"], x.device), {})
    norm = module_at(model, layout["norm"])

    def normed(h: Tensor) -> Tensor:
        return call_head(model, layout, layout["gain"] * norm(h.to(x.dtype)))

    if reader["norm"]:
        p["unembed"] = normed
    found: dict[str, Any] = {"features": [], "values": []}
    for part in x.float().split(POSITIONS_TOGETHER):
        z = reader["features"](part, p)
        values, features = z.float().topk(min(top, z.shape[1]))
        found["features"] += features.tolist()
        found["values"] += values.tolist()
    return found
