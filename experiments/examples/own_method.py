"""A method of your own: clamp x's component along the topic's direction, where steering adds to it.

interv sweep --method experiments/examples/own_method.py:Clamp --method steering
"""

from torch import Tensor

from interv import Fit, Method, Site, Topic


def fit(site: Site, topic: Topic) -> Fit:
    v = Tensor.sub(*site.pooled(topic)).mean(0)  # positives less negatives
    return Fit({"v": v / v.norm()})


def encode(x: Tensor, p: dict[str, Tensor]) -> dict[str, Tensor]:
    feature = (x * p["v"]).sum(1, keepdim=True)
    return {"feature": feature, "rest": x - feature * p["v"]}


def edit(z: dict[str, Tensor], alpha: Tensor, p: dict[str, Tensor]) -> dict[str, Tensor]:
    return {**z, "feature": alpha}


def decode(z: dict[str, Tensor], p: dict[str, Tensor]) -> Tensor:
    return z["rest"] + z["feature"] * p["v"]


Clamp = Method("clamp", fit, encode, edit, decode, needs=("pairs",))
