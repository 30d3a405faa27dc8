"""The tuned lens: z = (x + x·Wᵀ + b)·D.

As in the authors' script, x gets a 1 appended, so that z = [x, 1]·A·D with A = [I + Wᵀ; b]. The decoder
is the pseudoinverse of A·D, less its last column. Its Gram matrix is A·G·Aᵀ, so `lens` serves here too.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from interv._util import cache
from interv.artifacts import tuned_lens as lenses
from interv.methods import lens
from interv.methods.base import Features, Fit, Method, Params
from interv.methods.lens import split_code

if TYPE_CHECKING:
    from interv.methods.site import Site
    from interv.topics import Topic


def features(x: Tensor, p: Params) -> Tensor:
    """z [n, V]"""
    return p["unembed"](x + x @ p["weight"].T + p["bias"])


def encode(x: Tensor, p: Params) -> dict[str, Tensor]:
    dropped = p["dropped"][:-1]
    return split_code(features(x, p), x - (x @ dropped + p["dropped"][-1]) @ dropped.T, p)


def load(site: Site) -> Params:
    assert site.artifact
    translator = site.artifact.source
    key = site.readings.key("tuned lens", site.artifact.digest, site.spec.lens_cutoff)
    if not cache.has(key):
        weight, bias = translator["weight"].double(), translator["bias"].double()
        affine = torch.cat([torch.eye(len(bias)) + weight.T, bias[None]])
        found = lens.pseudoinverse(site, affine @ site.readings.gram() @ affine.T)
        cache.write(key, {"dropped": found["dropped"], "to_rows": affine.T @ found["inverse"][:, :-1]})
    site.memo.update(cache.read(key))
    return {**translator, "dropped": site.memo["dropped"].clone()}


def fit(site: Site, topic: Topic) -> Fit:
    return lens.fit_tokens(site, topic, site.memo["to_rows"])


METHOD = Method(
    "tuned-lens",
    fit,
    encode,
    lens.edit,
    lens.decode,
    load=load,
    needs=("unembedding",),
    artifacts=lenses.find,
    layers=lenses.named_layers,
    features=Features(features, are_tokens=True),
    follow=lens.follow,
)
