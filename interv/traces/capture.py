"""Reading a clean model: its activations, and its unembedding."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from interv.traces.model import call_head, full_precision, padded, read_site, skip_head, unembed

_PROBE = 1024.0  # a power of two scales a weight exactly, and keeps a bias from rounding it away


def read_layers(
    model: Any,
    layout: dict[str, Any],
    inputs: dict[str, Tensor],
    layers: list[int],
    read: Callable[[Tensor], Any],
    component: str = "block",
) -> list[Any]:
    """`read` of each of these layers' outputs [rows, positions, d]. Layers come in ascending order."""
    found: list[Any] = []
    with model.trace(**inputs, use_cache=False, logits_to_keep=1):
        _read_layers(model, layout, layers, component, read, found)
    return found


def _read_layers(
    model: Any, layout: dict[str, Any], layers: list[int], component: str, read: Any, found: list[Any]
) -> None:
    for layer in layers:
        output = read_site(model, layout, layer, component)
        with torch.no_grad(), full_precision():
            found.append(read(output))
    skip_head(model, layout, len(output), output.device)


def with_activation(model: Any, layout: dict[str, Any], use: Callable[[Tensor], Any]) -> Any:
    """`use` of any activation, for work that needs the model's modules, device or dtype."""
    return read_layers(model, layout, padded([[0]], "right"), [0], use)[0]


def float64_device(x: Tensor) -> torch.device:
    """The activation's device, unless that is a Mac's GPU, which has no float64."""
    return torch.device("cpu") if x.device.type == "mps" else x.device


def spanned(spans: list[list[int]], length: int) -> Tensor:
    """A mask [rows, length] of each row's positions from its start to its end."""
    positions, bounds = torch.arange(length), torch.tensor(spans)
    return (positions >= bounds[:, :1]) & (positions < bounds[:, 1:])


def span_activations(
    model: Any, layout: dict[str, Any], layer: int, texts: list[list[int]], spans: list[list[int]]
) -> Tensor:
    """The activations in each text's span, end to end [tokens, d]."""

    def kept(x: Tensor) -> Tensor:
        return x[spanned(spans, x.shape[1]).to(x.device)].cpu()

    return read_layers(model, layout, padded(texts, "right"), [layer], kept)[0]


def pooled(
    model: Any,
    layout: dict[str, Any],
    sentences: list[list[int]],
    spans: list[list[int]],
    layers: list[int],
    component: str,
) -> Tensor:
    """Each sentence's mean activation over its span [layers, sentences, d]."""

    def mean(x: Tensor) -> Tensor:
        kept = spanned(spans, x.shape[1])[..., None].to(x.device)
        return (x.float().masked_fill(~kept, 0).sum(1) / kept.sum(1)).cpu()

    return torch.stack(read_layers(model, layout, padded(sentences, "right"), layers, mean, component))


def columns(model: Any, layout: dict[str, Any], width: int, tokens: list[int]) -> dict[str, Tensor]:
    """The columns of D for `tokens` [tokens, d]."""

    def read(x: Tensor) -> Tensor:
        return torch.cat([rows[:, tokens].cpu() for rows in _unembedding(model, layout, width, x)]).T.float()

    return {"columns": with_activation(model, layout, read)}


def gram(model: Any, layout: dict[str, Any], width: int) -> dict[str, Tensor]:
    """G = D·Dᵀ, in float64."""

    def read(x: Tensor) -> Tensor:
        total = torch.zeros(width, width, dtype=torch.float64, device=float64_device(x))
        if "head_copy" in layout:
            whole = layout["head_copy"][0].T
        else:  # a shared GPU may not have a second D's worth of memory to spare
            whole = torch.cat([rows.cpu() for rows in _unembedding(model, layout, width, x)])
        for some in whole.split(4096, 1):
            part = some.to(total.device).double()
            total.addmm_(part, part.T)
        return total.cpu()

    return {"gram": with_activation(model, layout, read)}


def copy_head(model: Any, layout: dict[str, Any], width: int, x: Tensor) -> tuple[Tensor, Tensor | None]:
    """The head's weight [V, d] and bias, on the device of the activation x."""
    bias = call_head(model, layout, x.new_zeros(1, width))[0]
    weight, start = bias.new_empty(len(bias), width), 0
    for rows in _unembedding(model, layout, width, x):
        weight[:, start : start + len(rows)] = rows.T
        start += len(rows)
    return weight, bias if layout["head_bias"] else None


def _unembedding(model: Any, layout: dict[str, Any], width: int, x: Tensor) -> Iterator[Tensor]:
    """D, a few rows at a time."""
    if "head_copy" in layout:
        yield layout["head_copy"][0].T
        return
    for rows in torch.eye(width, device=x.device).split(256):
        yield unembed(model, layout, _PROBE * rows, x.dtype).div_(_PROBE)
