"""A lens's pseudoinverse, found where the model runs. Only a few of its rows come back.

A lens reads z = u·A·D. For the logit lens u = x and A = I. For the tuned lens u = [x, 1] and A = [I + Wᵀ; b].
The eigenvalues of G = A·D·Dᵀ·Aᵀ are the squares of A·D's singular values, and the pseudoinverse drops the
eigenvectors N of the smallest. So z decodes to u − u·N·Nᵀ, and its row for token i is D[:, i]ᵀ·Aᵀ·G⁺.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from interv.backends.base import Call
from interv.backends.deferred import defer
from interv.data.prompts import calibration_texts
from interv.models.tokens import encode_pair
from interv.traces import capture

if TYPE_CHECKING:
    from interv.methods.base import Params
    from interv.methods.site import Site

MOST_ERROR = 0.25  # the default cut-off is lowered until the mean of ‖x̂ − x‖/‖x‖ is at most this
ROUNDING = 1e-7  # of the largest singular value: anything smaller is rounding error
SMALL_BYTES = 40_000  # an N this small is cheaper to send with each job than to find again there


def call(site: Site, tokens: list[int]) -> Call:
    """The call whose result is `invert`'s, for this layer's lens and these tokens."""
    readings, checkpoint, given = site.readings, site.checkpoint, site.spec.lens_cutoff
    papers = torch.finfo(torch.float32).eps * checkpoint.vocabulary
    encoded = [encode_pair(checkpoint, text, **readings.encoding) for text in calibration_texts()]
    settings: Params = {
        "layer": site.layer,
        "texts": [ids[: checkpoint.context] for ids, _, _ in encoded],
        "spans": [[start, min(end, checkpoint.context)] for _, start, end in encoded],
        "cutoff": papers if given in (None, "paper") else given,
        "most_error": MOST_ERROR if given is None else None,
    }
    shape = {"layout": checkpoint.layout, "width": checkpoint.width}
    columns = defer(capture.columns, readings.key("columns", tokens), shape | {"tokens": tokens}, model=True)
    args = {"layout": checkpoint.layout, "spectrum": _spectrum(site), "translator": _translator(site)}
    key = readings.key("pseudoinverse", site.artifact and site.artifact.digest, tokens, settings)
    tokens_read, logits = sum(map(len, settings["texts"])), 2 * checkpoint.width  # for G and the columns
    return Call(invert, args | settings | columns, key, tokens_read, logits=logits)


def dropped(site: Site, inverted: dict[str, Tensor]) -> Params:
    """N as `dropped`, or its recipe."""
    if "dropped" in inverted:
        return {"dropped": inverted["dropped"].clone()}
    count = int(inverted["count"])
    key = site.readings.key("dropped", site.artifact and site.artifact.digest, count)
    return defer(_smallest, key, {"spectrum": _spectrum(site), "count": count}, model=True)


def _translator(site: Site) -> Params:
    return site.artifact.shared if site.artifact else {}


def _spectrum(site: Site) -> Params:
    checkpoint, size = site.checkpoint, 8 * site.checkpoint.width**2
    shape = {"layout": checkpoint.layout, "width": checkpoint.width}
    gram = defer(capture.gram, site.readings.key("gram"), shape, size, model=True)
    key = site.readings.key("spectrum", site.artifact and site.artifact.digest)
    args = gram | {"layout": checkpoint.layout, "translator": _translator(site)}
    return defer(_decomposed, key, args, size, model=True)


# What follows runs beside the model.


def _affine(translator: Params) -> Tensor:
    weight, bias = translator["weight"].double(), translator["bias"].double()
    return torch.cat([torch.eye(len(bias)) + weight.T, bias[None]])


def _decomposed(model: Any, layout: dict[str, Any], gram: Tensor, translator: Params) -> dict[str, Tensor]:
    """On the model's GPU, since NDIF's sandbox has a single core."""
    gram = gram.to(capture.with_activation(model, layout, capture.float64_device))
    if translator:
        affine = _affine(translator).to(gram.device)
        gram = affine @ gram @ affine.T
    values, vectors = torch.linalg.eigh(gram)  # smallest first
    return {"values": values.cpu(), "vectors": vectors.cpu()}


def _smallest(model: Any, spectrum: dict[str, Tensor], count: int) -> dict[str, Tensor]:
    return {"dropped": spectrum["vectors"][:, :count].float().contiguous()}


def invert(
    model: Any,
    layout: dict[str, Any],
    layer: int,
    texts: list[list[int]],
    spans: list[list[int]],
    spectrum: dict[str, Tensor],
    translator: Params,
    columns: Tensor,
    cutoff: float,
    most_error: float | None,
) -> dict[str, Tensor]:
    """The `rows` for these columns of D, the `cutoff` used, the `count` that it drops, and their `error`."""
    values, vectors, width = spectrum["values"], spectrum["vectors"], columns.shape[1]
    singular = (values / values[-1]).clamp(min=0).sqrt()
    least, most = int((singular <= ROUNDING).sum()), int((singular <= max(cutoff, ROUNDING)).sum())
    errors = torch.zeros(1)
    if most:
        errors = _errors(
            capture.span_activations(model, layout, layer, texts, spans).double(), vectors[:, :most]
        )
    count = most
    while most_error is not None and count > least and errors[count] > most_error:
        count -= 1
    if count < most:
        cutoff = float((singular[count - 1] * singular[count]).sqrt()) if count > least else 0.0

    kept, columns = vectors[:, count:], columns.double()
    if translator:
        columns = columns @ _affine(translator).T
    return {
        "rows": ((columns @ kept / values[count:]) @ kept[:width].T).float(),
        "cutoff": torch.tensor(cutoff, dtype=torch.float64),
        "count": torch.tensor(count),
        "error": errors[count].clone(),
        **(_smallest(model, spectrum, count) if 4 * count * len(vectors) <= SMALL_BYTES else {}),
    }


def _errors(x: Tensor, small: Tensor) -> Tensor:
    """The mean of ‖x̂ − x‖/‖x‖ when the first 0, 1, 2... of these eigenvectors are dropped."""
    appended = small[x.shape[1] :].sum(0)  # the coordinate of the tuned lens's 1, which decoding leaves out
    lost = x @ small[: x.shape[1]] + appended
    squares = lost.square().cumsum(1) - (lost * appended).cumsum(1).square()
    errors = (squares.clamp(min=0).sqrt() / x.norm(dim=1, keepdim=True)).mean(0)
    return torch.cat([errors.new_zeros(1), errors])
