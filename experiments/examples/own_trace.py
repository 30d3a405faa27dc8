"""An experiment as your own nnsight code: add a direction to an MLP's output, and fade it as the text goes.

interv sweep --method experiments/examples/own_trace.py:Mlp --schedule experiments/examples/own_trace.py:fade
"""

from typing import Any

from torch import Tensor

from interv import Fit, Method, Site, Topic


def fit(site: Site, topic: Topic) -> Fit:
    positive, negative = site.pooled(topic)
    return Fit({"v": (positive - negative).mean(0)})


def trace(model: Any, alpha: Tensor, p: dict[str, Any]) -> None:
    mlp = model.transformer.h[p["layer"]].mlp  # GPT-2's name for it
    output = mlp.output.clone()
    output[:, -1] += (alpha * p["v"]).to(output)
    mlp.output = output  # assigned, since NDIF can lose an edit made in place


def fade(step: int, steps: int) -> float:
    return 1 - step / steps


Mlp = Method("mlp", fit, trace=trace, needs=("pairs",))
