"""Solving α for each strength, on the bundled calibration texts."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from interv._util import cache, progress
from interv.backends import deferred
from interv.backends.base import Call, halving
from interv.data.prompts import calibration_texts
from interv.interventions.edit import Edit
from interv.methods import is_built_in
from interv.methods.readings import Readings
from interv.models.tokens import encode_pair
from interv.traces.calibrate import calibrate, solve_affine

if TYPE_CHECKING:
    from interv.traces.types import Calibration


def solve(readings: Readings, edits: Iterable[Edit]) -> dict[Edit, Edit | str]:
    """Each edit that has a strength and no α, with its α or with why none gives it. It takes one job."""
    alike: dict[Any, list[Edit]] = defaultdict(list)
    for edit in edits:
        if edit.strength is not None and edit.alpha is None:
            alike[edit.fits, edit.schedule.watches and bool(edit.method.follow)].append(edit)
    if not alike:
        return {}
    checkpoint = readings.backend.checkpoint
    encoded = [encode_pair(checkpoint, text, **readings.encoding) for text in calibration_texts()]
    texts = [ids[: min(end, checkpoint.context)] for ids, _, end in encoded]
    where = {"layout": checkpoint.layout, "texts": texts, "starts": [start for _, start, _ in encoded]}

    requests, missing = [], defaultdict(list)
    for (fits, by_token), own in alike.items():
        first = own[0]
        request: Calibration = {
            "functions": first.method.functions,
            "shared": list(first.shared),
            "targets": [fit.target for fit in fits],
            "by_token": by_token,
            "strengths": sorted(set(map(_signed, own))),
        }
        content = deferred.digest({**request, "strengths": None})
        key = readings.key(
            "calibration",
            texts,
            first.layers,
            first.component,
            content,
            private=not is_built_in(first.method),
        )
        requests.append((key, request["strengths"], own))
        if not cache.has(key) and not cache.has(_for_only(key, request["strengths"])):
            missing[first.place].append((key, request))

    def call(layers: Sequence[int], component: str, keyed: Sequence[tuple[str, Calibration]]) -> Call:
        args = where | {
            "layers": list(layers),
            "component": component,
            "requests": [request for _, request in keyed],
        }
        named = [(key, request["strengths"]) for key, request in keyed]
        tokens = sum(map(len, texts))
        lenses = sum("tokens" in target for _, request in keyed for target in request["targets"])
        return Call(calibrate, args, cache.digest(named), tokens, logits=tokens * lenses, tag=named)

    calls = (
        halving(partial(call, layers, component), keyed)
        for (_, layers, component, *_), keyed in missing.items()
    )
    with progress.bar("Calibrating", sum(map(len, missing.values()))) as advance:
        for done, results in readings.backend.run(calls):
            for (key, strengths), result in zip(done.tag, results, strict=True):
                # An edit that is affine in α comes back as `terms`, from which any strength can be solved.
                cache.write(key if "terms" in result else _for_only(key, strengths), result)
            advance(len(results))

    solved: dict[Edit, Edit | str] = {}
    for key, strengths, own in requests:
        result = cache.read(key if cache.has(key) else _for_only(key, strengths))
        if "terms" in result:
            result = solve_affine(result["terms"], float(result["scale"]), strengths)
        for edit in own:
            alpha, least = float(result["alpha"][strengths.index(_signed(edit))]), float(result["least"])
            if not math.isnan(alpha):
                solved[edit] = replace(edit, alpha=float(f"{alpha:.6g}"))
            elif abs(_signed(edit)) < least:
                solved[edit] = f"the least that any α gives is {least:.2g}"
            else:
                solved[edit] = "no α moves x that far"
    return solved


def _for_only(key: str, strengths: list[float]) -> str:
    return f"{key}-{cache.digest(strengths)}"


def _signed(edit: Edit) -> float:
    """A positive strength pushes towards the topic, whichever way α must go for that."""
    return (edit.strength or 0.0) * edit.sign
