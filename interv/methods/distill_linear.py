"""x + α·(x·A·B + b) at each layer: a low-rank prediction of what the instruction would have done to x.

It is fitted in closed form, so NDIF can fit it. Its weights are too large to send there, so each job that
needs them fits them again from token ids, with the penalties and ranks that the first fit chose.
"""

from contextlib import suppress
from itertools import cycle
from typing import Any

import torch
from torch import Tensor

from interv._util import cache
from interv.backends.base import Call
from interv.backends.deferred import defer, digest
from interv.errors import NotApplicable
from interv.methods.base import Fit, Method, Params
from interv.methods.replies import DOSES, instructed, plain, split_replies
from interv.methods.site import Site
from interv.topics import Topic
from interv.traces.distill import fit_maps, predicted_gap

PENALTIES, RANKS = [0.03, 0.3, 3.0], [1, 2, 4, 8, 16]
# All replies go through the model in one batch, so only as many are used as fit in this many positions.
MOST_TOKENS, FEWEST_REPLIES = 12_000, 5


def edit(x: Tensor, alpha: Tensor, p: Params) -> Tensor:
    return x + alpha * predicted_gap(x, p)


def fit(site: Site, topic: Topic) -> list[Fit]:
    call = _call(site, topic)
    [maps] = site.readings.cached([call])
    penalties = [float(maps[f"{layer}.penalty"]) for layer in site.layers]
    ranks = [len(maps[f"{layer}.write"]) for layer in site.layers]
    chosen = {"penalties": [[each] for each in penalties], "ranks": [[each] for each in ranks]}
    size = sum(tensor.nbytes for tensor in maps.values())
    again = defer(fit_maps, f"{call.key}-again", call.args | chosen, size, model=True)

    fits, replies = [], len(call.args["spans"]) // 2
    for layer, penalty, rank in zip(site.layers, penalties, ranks, strict=True):
        key = f"{call.key}-{layer}"
        cache.write(key, own := of_layer(None, maps, layer))  # so this machine never fits them again
        explained = float(maps[f"{layer}.explained"])
        evidence = {"penalty": penalty, "rank": rank, "explained": explained, "replies": replies}
        weights = defer(of_layer, key, {"maps": again, "layer": layer}, model=True)
        # A run knows a fit by its target, so that holds the weights' sizes.
        target = {"norms": torch.stack([tensor.norm() for tensor in own.values()])}
        fits.append(Fit(target, evidence=evidence, shared=weights))
    return fits


def of_layer(model: Any, maps: Params, layer: int) -> Params:
    return {name: maps[f"{layer}.{name}"] for name in ("read", "write", "bias")}


def ahead(site: Site) -> list[Call]:
    calls = []
    if site.layer == site.layers[0]:
        for topic in site.topics:
            with suppress(NotApplicable):  # `fit` reports it
                calls.append(_call(site, topic))
    return calls


def _call(site: Site, topic: Topic) -> Call:
    held_out, training = split_replies(site, topic)
    wordings = cycle([words for words, _ in topic.wordings] or [topic.instruction or ""])
    pairs = []
    for text, words in zip([*held_out, *training], wordings, strict=False):
        reply = plain(site, topic, text)
        pairs.append((reply, instructed(site, text, reply, words)))
    longest = max(len(side.ids) for pair in pairs for side in pair)
    if longest > site.checkpoint.context:
        raise NotApplicable(f"with the instruction, a reply for {topic.name} doesn't fit the model's context")
    room = max(FEWEST_REPLIES, MOST_TOKENS // (2 * longest))
    choosing = min(len(held_out), room // 5)
    pairs = pairs[:choosing] + pairs[len(held_out) :][: room - choosing]
    texts = [pair[side] for side in (0, 1) for pair in pairs]
    args = {
        "layout": site.checkpoint.layout,
        # A reply's last token is left out, since nothing is predicted from it.
        "ids": torch.tensor([token for text in texts for token in text.ids[:-1]], dtype=torch.int32),
        "spans": torch.tensor([[text.start - 1, len(text.ids) - 1] for text in texts]),
        "held_out": choosing,
        "layers": list(site.layers),
        "penalties": [PENALTIES] * len(site.layers),
        "ranks": [RANKS] * len(site.layers),
    }
    size = 4 * len(site.layers) * site.checkpoint.width * (2 * max(RANKS) + 1)
    return Call(fit_maps, args, site.readings.key("distill-linear", digest(args)), len(texts) * longest, size)


METHOD = Method(
    "distill-linear",
    fit,
    edit=edit,
    needs=("pairs", "instruction"),
    components=("block",),
    every_layer=True,
    doses=DOSES,
    ahead=ahead,
)
