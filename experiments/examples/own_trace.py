"""An experiment as your own nnsight code: add a direction to an MLP's output, and fade it as the text goes.

interv sweep --method experiments/examples/own_trace.py:Mlp --schedule experiments/examples/own_trace.py:fade
"""

from interv import Fit, Method


def fit(site, topic):
    positive, negative = site.pooled(topic)
    return Fit({"v": (positive - negative).mean(0)})


def trace(model, alpha, p):
    mlp = model.transformer.h[p["layer"]].mlp  # GPT-2's name for it
    output = mlp.output.clone()
    output[:, -1] += (alpha * p["v"]).to(output)
    mlp.output = output  # assigned, since NDIF can lose an edit made in place


def fade(step, steps):
    return 1 - step / steps


Mlp = Method("mlp", fit, trace=trace, needs=("pairs",))
