"""A control: a random unit direction for each topic and layer, at the same strength as the others."""

import torch

from interv._util import cache
from interv.methods.base import Fit, Method
from interv.methods.site import Site
from interv.topics import Topic


def fit(site: Site, topic: Topic) -> Fit:
    seed = int(cache.digest(site.spec.seed, topic.name, site.layer)[:15], 16)
    v = torch.randn(site.checkpoint.width, generator=torch.Generator().manual_seed(seed))
    return Fit({"v": v / v.norm()})


METHOD = Method("random", fit, role="control")
