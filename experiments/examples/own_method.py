"""A method of your own: clamp x's component along the topic's direction, where steering adds to it.

interv sweep --method experiments/examples/own_method.py:Clamp --method steering
"""

from torch import Tensor

from interv import Fit, Method, Site, Topic

Tensors = dict[str, Tensor]


def fit(site: Site, topic: Topic) -> Fit:
    positive, negative = site.pooled(topic)
    v = (positive - negative).mean(0)
    return Fit({"v": v / v.norm()})


def encode(x: Tensor, p: Tensors) -> Tensors:
    feature = (x * p["v"]).sum(1, keepdim=True)
    return {"feature": feature, "rest": x - feature * p["v"]}


def edit(z: Tensors, alpha: Tensor, p: Tensors) -> Tensors:
    return {**z, "feature": alpha}


def decode(z: Tensors, p: Tensors) -> Tensor:
    return z["rest"] + z["feature"] * p["v"]


Clamp = Method("clamp", fit, encode, edit, decode, needs=("pairs",))
