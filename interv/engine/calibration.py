"""Solving α for each strength, on the bundled calibration texts."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from interv._util import cache, progress
from interv._util.describing import code_digest
from interv.backends.base import Call, halving
from interv.data.prompts import calibration_texts
from interv.engine.conditions import Condition, Placement
from interv.engine.fitting import Fitted
from interv.models.tokens import encode_pair
from interv.traces.calibrate import calibrate, solve_affine

if TYPE_CHECKING:
    from interv.traces.types import Calibration


def solve(fitted: Fitted, conditions: list[Condition]) -> dict[Condition, str]:
    """Put each one's α in `fitted.solved`, all in one job. Returns those out of reach, with the reason."""
    groups: dict[tuple[Placement, str, bool], list[Condition]] = defaultdict(list)
    for c in conditions:
        if c.placement and c.strength is not None and c not in fitted.solved:
            groups[c.placement, c.topic.name, c.schedule.watches and bool(c.placement.method.follow)].append(
                c
            )
    if not groups:
        return {}
    plan, readings = fitted.plan, fitted.readings
    encoded = [encode_pair(plan.checkpoint, text, **plan.encoding) for text in calibration_texts()]
    texts = [ids[: min(end, plan.checkpoint.context)] for ids, _, end in encoded]
    where = {"layout": plan.checkpoint.layout, "texts": texts, "starts": [start for _, start, _ in encoded]}

    keys, missing, weights = {}, defaultdict(list), {}
    for group, members in groups.items():
        placement, aims = group[0], fitted.aims_of(members[0])
        request: Calibration = {
            "functions": placement.method.functions,
            "shared": [aim.shared for aim in aims],
            "targets": [aim.fit.target for aim in aims],
            "by_token": group[2],
            "strengths": sorted({_signed(fitted, member) for member in members}),
        }
        if placement not in weights:  # an SAE is large, and serves every topic
            weights[placement] = code_digest([request["functions"], request["shared"]])
        key = readings.key(
            "calibration",
            texts,
            placement.layers,
            weights[placement],
            code_digest(request["targets"]),
            group[2],
        )
        keys[group] = key, request["strengths"]
        if not cache.has(key) and not cache.has(cache.digest(*keys[group])):
            missing[placement].append((key, request))

    def call(placement: Placement, keyed: Sequence[tuple[str, Calibration]]) -> Call:
        args = where | {"layers": list(placement.layers), "requests": [request for _, request in keyed]}
        named = [(key, request["strengths"]) for key, request in keyed]
        return Call(calibrate, args, cache.digest(named), sum(map(len, texts)), tag=named)

    with progress.bar("Calibrating", sum(map(len, missing.values()))) as advance:
        for done, results in readings.backend.run(
            halving(partial(call, p), keyed) for p, keyed in missing.items()
        ):
            for (key, strengths), result in zip(done.tag, results, strict=True):
                # Terms serve any strength.
                cache.write(key if "terms" in result else cache.digest(key, strengths), result)
            advance(len(results))

    unreachable = {}
    for group, members in groups.items():
        key, strengths = keys[group]
        result = cache.read(key if cache.has(key) else cache.digest(key, strengths))
        result = (
            solve_affine(result["terms"], float(result["scale"]), strengths) if "terms" in result else result
        )
        for member in members:
            alpha = float(result["alpha"][strengths.index(_signed(fitted, member))])
            least = float(result["least"])
            if not math.isnan(alpha):
                fitted.solved[member] = float(f"{alpha:.6g}")
            elif abs(member.strength or 0.0) < least:
                unreachable[member] = f"the least that any α gives is {least:.2g}"
            else:
                unreachable[member] = "no α moves x that far"
    return unreachable


def _signed(fitted: Fitted, condition: Condition) -> float:
    """A positive strength pushes towards the topic, whichever way α must go for that."""
    return (condition.strength or 0.0) * (
        -1 if sum(aim.fit.sign for aim in fitted.aims_of(condition)) < 0 else 1
    )
