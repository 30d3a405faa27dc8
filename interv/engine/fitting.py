"""Fitting each placed method to each topic, and solving α for each strength."""

from __future__ import annotations

import hashlib
import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch

from interv._util import cache, progress
from interv._util.plugins import describe
from interv.backends.base import Backend, Call
from interv.data.prompts import calibration_texts
from interv.engine.plan import Condition, Placement, Plan
from interv.errors import InputError
from interv.methods.base import Fit, NotApplicable, Params
from interv.methods.readings import Readings
from interv.methods.site import Site
from interv.models.tokens import encode
from interv.topics import Topic
from interv.traces.calibrate import calibrate


@dataclass(eq=False)
class Fitted:
    """The plan's conditions that can run, and what they need in order to."""

    conditions: list[Condition] = field(default_factory=list)
    shared: dict[Placement, Params] = field(default_factory=dict)
    fits: dict[tuple[Placement, str], Fit] = field(default_factory=dict)
    solved: dict[Condition, float] = field(default_factory=dict)

    def fit(self, condition: Condition) -> Fit:
        assert condition.placement
        return self.fits[condition.placement, condition.topic.name]

    def alpha(self, condition: Condition) -> float | None:
        return self.solved.get(condition, condition.alpha)

    def records(self) -> list[dict[str, Any]]:
        return [
            {
                "method": placement.method.name,
                "topic": topic,
                "layer": placement.layer,
                "artifact": placement.artifact and placement.artifact.name,
                "feature": fit.feature,
                "evidence": fit.evidence,
            }
            for (placement, topic), fit in self.fits.items()
        ]


def fit_methods(plan: Plan, backend: Backend) -> Fitted:
    readings = Readings(backend, plan.pairs_of, plan.bos)
    wanted: dict[Placement, dict[str, Topic]] = defaultdict(dict)
    for condition in plan.conditions:
        if condition.placement:
            wanted[condition.placement][condition.topic.name] = condition.topic
    _read_ahead(readings, wanted)

    fitted = Fitted()
    for placement, topics in wanted.items():
        method = placement.method
        site = Site(readings, plan.spec, list(topics.values()), placement.layer, placement.artifact)
        fitted.shared[placement] = method.load(site) if method.load else {}
        for topic in topics.values():
            try:
                fitted.fits[placement, topic.name] = _checked(method.fit(site, topic), placement, plan)
            except NotApplicable as reason:
                plan.skip(method.name, f"not applicable: {reason}", topic=topic.name, layer=placement.layer)
    possible = [c for c in plan.conditions if not c.placement or (c.placement, c.topic.name) in fitted.fits]
    _solve(plan, readings, fitted, [condition for condition in possible if condition.strength is not None])
    fitted.conditions = [c for c in possible if c.strength is None or c in fitted.solved]
    return fitted


def _read_ahead(readings: Readings, wanted: dict[Placement, dict[str, Topic]]) -> None:
    def needing(what: str) -> tuple[list[Topic], set[int]]:
        placements = [placement for placement in wanted if what in placement.method.needs]
        topics = {name: topic for placement in placements for name, topic in wanted[placement].items()}
        return list(topics.values()), {p.layer for p in placements if p.layer is not None}

    pooled, layers = needing("pairs")
    tokens = [token for topic in needing("unembedding")[0] for token in readings.topic_tokens(topic)]
    readings.take([t for t in pooled if readings.pairs(t)], sorted(layers), tokens, gram=bool(tokens))


def _checked(fit: Fit, placement: Placement, plan: Plan) -> Fit:
    name, width = placement.method.name, plan.checkpoint.width
    if not isinstance(fit, Fit) or not all(isinstance(t, torch.Tensor) for t in fit.target.values()):
        raise InputError(f"The fit function of {name} must return an interv.Fit whose target holds tensors.")
    if not all(tensor.isfinite().all() for tensor in fit.target.values()):
        raise InputError(f"Fitting {name} gave NaN or infinity. In float16, try --dtype bfloat16 or float32.")
    if "v" in fit.target and not placement.method.reconstructs and fit.target["v"].shape != (width,):
        raise InputError(
            f"{name} gave a v of shape {list(fit.target['v'].shape)}, not the model's [{width}]."
        )
    return fit


def _solve(plan: Plan, readings: Readings, fitted: Fitted, conditions: list[Condition]) -> None:
    groups: dict[tuple[Placement, str, bool], list[Condition]] = defaultdict(list)
    for condition in conditions:
        assert condition.placement
        # Until a hit, a phrase is pushed a token at a time, and that is the edit to calibrate.
        by_token = condition.schedule != "always" and "preceding" in fitted.fit(condition).target
        groups[condition.placement, condition.topic.name, by_token].append(condition)

    keys, missing = {}, defaultdict(list)
    texts = [encode(plan.checkpoint, t, bos=plan.bos)[: plan.checkpoint.context] for t in calibration_texts()]
    for group, members in groups.items():
        placement, _, by_token = group
        target = dict(fitted.fit(members[0]).target)
        if by_token:
            target["weights"] = (target["preceding"].sum(1) == 0).float()
        strengths = sorted({member.strength or 0.0 for member in members})
        request = {**placement.method.functions, "shared": fitted.shared[placement], "target": target}
        weights = placement.artifact.digest if placement.artifact else _digest(fitted.shared[placement])
        code = describe(list(placement.method.functions.values()))
        key = readings.key("calibration", texts, placement.layer, code, weights, _digest(target), strengths)
        keys[group] = key, strengths
        if not cache.has(key):
            missing[placement].append((key, {**request, "strengths": strengths}))
    _calibrate(readings, texts, missing)

    for group, members in groups.items():
        key, strengths = keys[group]
        result = cache.read(key)
        for member in members:
            alpha = float(result["alpha"][strengths.index(member.strength or 0.0)])
            if not math.isnan(alpha):
                fitted.solved[member] = float(f"{alpha:.6g}")
                continue
            least = float(result["least"])
            too_small = abs(member.strength or 0.0) < least
            why = f"the least that any α gives is {least:.2g}" if too_small else "no α moves x that far"
            where = {"topic": member.topic.name, "layer": group[0].layer, "strength": member.strength}
            plan.skip(member.method, f"the strength can't be reached: {why}", **where)


def _calibrate(readings: Readings, texts: list[list[int]], missing: dict[Placement, list[Any]]) -> None:
    def call(placement: Placement, keyed: list[tuple[str, dict[str, Any]]]) -> Call:
        keys, requests = zip(*keyed, strict=True)
        layout = readings.backend.checkpoint.layout
        args = {"layout": layout, "texts": texts, "layer": placement.layer, "requests": list(requests)}
        return Call(calibrate, args, cache.digest(keys), sum(map(len, texts)), tag=keys)

    if not missing:
        return
    with progress.bar("Calibrating", len(missing)) as advance:
        for done, results in readings.backend.run(call(*item) for item in missing.items()):
            for key, result in zip(done.tag, results, strict=True):
                cache.write(key, result)
            advance(1)


def _digest(params: Params) -> str:
    def plain(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return describe(value)
        return hashlib.sha256(value.detach().cpu().double().numpy().tobytes()).hexdigest()

    return cache.digest({name: plain(value) for name, value in params.items()})
