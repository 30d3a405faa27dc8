"""An edit's direction as a detector: its value at each token, and on its positives and negatives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from interv._util import progress
from interv.backends.base import Backend, Call, halving
from interv.backends.deferred import digest
from interv.interventions.edit import Edit, Ends
from interv.methods.readings import TOKENS_PER_CALL, Readings
from interv.traces.project import projections

Probe = tuple[Edit, int]  # an edit, and the place of one of its layers


def is_feature(edit: Edit) -> bool:
    return bool(edit.method.features) and "feature" in edit.fits[0].target


def has_direction(edit: Edit, width: int) -> bool:
    """Whether it has a direction among a layer's outputs, or a dictionary's feature."""
    if edit.method.where != "block" or edit.component == "heads":
        return False
    return is_feature(edit) or all(
        "v" in fit.target and fit.target["v"].shape == (width,) for fit in edit.fits
    )


def with_ends(edit: Edit, readings: Readings) -> Edit:
    """An example's value is its projection where the fit pooled it, or its peak for a feature."""
    topic, places = edit.topic, range(len(edit.layers))
    if is_feature(edit):
        texts, spans = readings.sentences(topic)
        found = project(readings.backend, texts, [(edit, place) for place in places])
        peaks = torch.stack(
            [own[:, start:end].amax(1) for own, (start, end) in zip(found, spans, strict=True)]
        )
        sides = [readings.by_side(topic, peaks[:, place]) for place in places]
    else:
        readings.take((topic, layer, edit.component) for layer in edit.layers)
        pooled = [readings.pooled(topic, layer, edit.component) for layer in edit.layers]
        sides = [(p @ _unit(edit, place), n @ _unit(edit, place)) for place, (p, n) in enumerate(pooled)]
    ends = [
        Ends(float(n.mean()), float(p.mean()), float(torch.cat([p - p.mean(), n - n.mean()]).std()))
        for p, n in sides
    ]
    return replace(edit, ends=tuple(ends))


def project(backend: Backend, texts: Sequence[list[int]], probes: Sequence[Probe]) -> list[Tensor]:
    """For each text, each probe's value at each token [probes, tokens]."""
    found = [torch.empty(len(probes), len(ids)) for ids in texts]
    order, batches = sorted(range(len(texts)), key=lambda index: -len(texts[index])), []
    while order:
        length = len(texts[order[0]])
        size = max(1, min(backend.batch_size(length), TOKENS_PER_CALL // length))
        batches.append(order[:size])
        order = order[size:]

    def call(component: str, readers: dict[int, dict[str, Any]], indices: Sequence[int]) -> Call:
        args = {
            "texts": [texts[i] for i in indices],
            "readers": list(readers.values()),
            "component": component,
        }
        return Call(
            projections,
            {"layout": backend.checkpoint.layout, **args},
            digest([backend.checkpoint.id, args]),
            tokens=sum(len(texts[index]) for index in indices),
            tag=(list(readers), indices),
        )

    by_component: dict[str, dict[int, dict[str, Any]]] = {}
    for row, (edit, place) in sorted(enumerate(probes), key=lambda item: item[1][0].layers[item[1][1]]):
        by_component.setdefault(edit.component, {})[row] = _reader(edit, place)
    calls = (halving(partial(call, *own), batch) for own in by_component.items() for batch in batches)
    with progress.bar("Reading the model", len(by_component) * sum(map(len, texts))) as advance:
        for done, values in backend.run(calls):
            rows, indices = done.tag
            for index, own in zip(indices, values.unbind(1), strict=True):
                found[index][rows] = own[:, : len(texts[index])]
            advance(done.tokens)
    return found


def _reader(edit: Edit, place: int) -> dict[str, Any]:
    if not edit.method.features or not is_feature(edit):
        return {"layer": edit.layers[place], "direction": _unit(edit, place)}
    return {
        "layer": edit.layers[place],
        "features": edit.method.features.read,
        "shared": edit.shared[place],
        "feature": int(edit.fits[place].target["feature"]),
    }


def _unit(edit: Edit, place: int) -> Tensor:
    return torch.nn.functional.normalize(edit.fits[place].target["v"].detach().cpu().float(), dim=0)
