"""Steering through other libraries, with interv's edit: from the prompt's last token on.

Each takes one vector at a time as its docs show it. Here each row has its own, so that their batches can be
as large as they like.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from experiments.benchmark.plain import Generate, Plain


def _at_the_end(x: Tensor, vectors: Tensor) -> Tensor:
    x[:, -1] += vectors
    return x


def repeng(plain: Plain, layer: int, vectors: Tensor) -> Generate:
    np.float_ = np.float64  # it was written for NumPy 1
    from repeng import ControlModel

    def generate(inputs: dict[str, Tensor], rows: list[int], options: dict[str, Any]) -> Tensor:
        model = ControlModel(plain.model, [layer])
        model.set_raw_control({layer: vectors[rows, None]}, operator=lambda x, v: _at_the_end(x, v[:, -1]))
        made = model.generate(**inputs, **options)
        model.unwrap()
        return made

    return generate


def steering_vectors(plain: Plain, layer: int, vectors: Tensor) -> Generate:
    from steering_vectors import SteeringVector

    def generate(inputs: dict[str, Tensor], rows: list[int], options: dict[str, Any]) -> Tensor:
        own = vectors[rows, None]
        with SteeringVector({layer: vectors[0]}).apply(
            plain.model, operator=lambda *_: own, min_token_index=-1
        ):
            return plain.model.generate(**inputs, **options)

    return generate


def pyvene(plain: Plain, layer: int, vectors: Tensor) -> Generate:
    import pyvene as pv

    class Addition(pv.ConstantSourceIntervention):
        own = torch.zeros(0)

        def forward(self, base: Tensor, *_: Any, **__: Any) -> Tensor:
            return _at_the_end(base, self.own)

    addition = Addition(keep_last_dim=True)
    model = pv.IntervenableModel(
        {"layer": layer, "component": "block_output", "intervention": addition}, plain.model
    )

    def generate(inputs: dict[str, Tensor], rows: list[int], options: dict[str, Any]) -> Tensor:
        addition.own = vectors[rows]
        return model.generate(inputs, unit_locations=None, intervene_on_prompt=True, **options)[1]

    return generate


PEERS = {"repeng": repeng, "steering-vectors": steering_vectors, "pyvene": pyvene}
