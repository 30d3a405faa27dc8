"""The logit lens: z = x·D, where D is the unembedding, with no final norm."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor

from interv._util import cache
from interv.methods import lens
from interv.methods.base import Features, Fit, Method, Params
from interv.methods.lens import split_code

if TYPE_CHECKING:
    from interv.methods.site import Site
    from interv.topics import Topic


def features(x: Tensor, p: Params) -> Tensor:
    """z [n, V]"""
    return p["unembed"](x)


def encode(x: Tensor, p: Params) -> dict[str, Tensor]:
    return split_code(features(x, p), x - (x @ p["dropped"]) @ p["dropped"].T, p)


def load(site: Site) -> Params:
    key = site.readings.key("logit lens", site.spec.lens_cutoff)  # the same at every layer
    if not cache.has(key):
        cache.write(key, lens.pseudoinverse(site, site.readings.gram()))
    site.memo.update(cache.read(key))
    return {"dropped": site.memo["dropped"].clone()}


def fit(site: Site, topic: Topic) -> Fit:
    return lens.fit_tokens(site, topic, site.memo["inverse"])


METHOD = Method(
    "logit-lens",
    fit,
    encode,
    lens.edit,
    lens.decode,
    load=load,
    needs=("unembedding",),
    features=Features(features, are_tokens=True),
    follow=lens.follow,
)
