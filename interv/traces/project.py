"""How far each token's activation lies along a direction, or how strongly it excites one feature."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from interv.traces.capture import read_layers
from interv.traces.model import padded, placed

_TOKENS_TOGETHER = 256  # a dictionary's code is wide


def projections(
    model: Any, layout: dict[str, Any], texts: list[list[int]], readers: list[dict[str, Any]], component: str
) -> Tensor:
    """[readers, texts, positions], for the clean model. Readers are sorted by their `layer`.

    A reader has a unit `direction`, or else a dictionary's `features` function, its `shared` weights and the
    index of one `feature`.
    """
    layers = sorted({reader["layer"] for reader in readers})
    remaining = list(layers)

    def read(x: Tensor) -> Tensor:
        layer = remaining.pop(0)
        return torch.stack(
            [_project(x.float(), reader) for reader in readers if reader["layer"] == layer]
        ).cpu()

    return torch.cat(read_layers(model, layout, padded(texts, "right"), layers, read, component))


def _project(x: Tensor, reader: dict[str, Any]) -> Tensor:
    if "direction" in reader:
        return x @ reader["direction"].to(x.device)
    p, parts = placed(reader["shared"], x.device), x.flatten(0, 1).split(_TOKENS_TOGETHER)
    found = [reader["features"](part, p)[:, reader["feature"]].clone() for part in parts]
    return torch.cat(found).view(x.shape[:2])
