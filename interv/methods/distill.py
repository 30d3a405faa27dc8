"""x + α·v, with a v at each layer. They are trained together, for the likelihood of the positive replies.

Where an instruction drew those replies, the model reads them without it, so the vectors take its place.
"""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

import torch
from torch import Tensor

from interv.errors import NotApplicable
from interv.methods.base import Fit, Method
from interv.methods.replies import DOSES, plain, split_replies
from interv.methods.site import Site
from interv.models.gradients import Tokens
from interv.topics import Topic

MOST_STEPS, REPLIES_A_STEP, MOST_HELD_OUT = 30, 8, 24
CHECK_EVERY, PATIENCE = 6, 2  # steps between readings of the held-out loss, and readings with no gain
# Adam moves each coordinate by this share of its layer's median |x|, over the root of the number of layers.
RATE = 0.045


def fit(site: Site, topic: Topic) -> list[Fit]:
    held_out, training = ([plain(site, topic, text) for text in part] for part in split_replies(site, topic))
    held_out, model = held_out[:MOST_HELD_OUT], site.model
    places = [(layer, site.component) for layer in site.layers]
    sizes = torch.cat(model.in_parts(partial(_sizes, site), training[:REPLIES_A_STEP])).median(0).values
    shares = torch.zeros(len(places), site.checkpoint.width, requires_grad=True)

    def loss(replies: list[Tokens]) -> Tensor:
        edits = dict(zip(places, sizes[:, None] * shares, strict=True))
        return -model.log_probs(replies, edits, site.positions).sum()

    def gradient(replies: list[Tokens]) -> Tensor:
        return torch.autograd.grad(loss(replies), shares)[0]

    losses: dict[int, float] = {}  # on held-out replies, a token, by step
    vectors: dict[int, Tensor] = {}

    @torch.no_grad()
    def check(step: int) -> int:
        """Returns the best step so far."""
        batches = [held_out[i : i + REPLIES_A_STEP] for i in range(0, len(held_out), REPLIES_A_STEP)]
        total = sum(float(part) for batch in batches for part in model.in_parts(loss, batch))
        losses[step] = total / sum(len(ids) - start for ids, start in held_out)
        vectors[step] = sizes[:, None] * shares
        return min(losses, key=losses.__getitem__)

    label, rate = f"Training distill for {topic.name}", RATE / len(places) ** 0.5
    with closing(model.steps(label, [shares], MOST_STEPS, rate)) as steps:
        for step, batch in zip(steps, _batches(training, site.spec.seed), strict=False):
            if step % CHECK_EVERY == 0 and step - (best := check(step)) >= PATIENCE * CHECK_EVERY:
                break
            shares.grad = torch.stack(model.in_parts(gradient, batch)).sum(0)
        else:
            best = check(MOST_STEPS)
    if not shares.isfinite().all():
        return [Fit({"v": v}) for v in shares.detach()]  # which is refused, with advice on the dtype
    if best == 0:
        raise NotApplicable(f"training made the held-out positives of {topic.name} no more likely")
    evidence = {"steps": best, "clean_loss": losses[0], "loss": losses[best]}
    return [Fit({"v": v.clone()}, evidence={"norm": float(v.norm()), **evidence}) for v in vectors[best]]


def _sizes(site: Site, replies: list[Tokens]) -> Tensor:
    """The median |x| of each of the replies' tokens, at each layer [tokens, layers]."""
    found = []

    def measure(x: Tensor) -> Tensor:
        found.append(x.abs().median(1).values.cpu())
        return x

    site.model.log_probs(replies, {(layer, site.component): measure for layer in site.layers})
    return torch.stack(found, 1)


def _batches(replies: list[Tokens], seed: int) -> Iterator[list[Tokens]]:
    """Without end. Each pass has a new order, and leaves out what doesn't fill a batch."""
    random, size = torch.Generator().manual_seed(seed), min(REPLIES_A_STEP, len(replies))
    while True:
        order = torch.randperm(len(replies), generator=random).tolist()
        for end in range(size, len(order) + 1, size):
            yield [replies[index] for index in order[end - size : end]]


METHOD = Method(
    "distill",
    fit,
    needs=("pairs", "gradients"),
    components=("block",),
    every_layer=True,
    doses=DOSES,
    fits_positions=True,
)
