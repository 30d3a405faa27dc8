"""Fitting each placed method to each topic, at each of its layers."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from interv.engine.conditions import Condition, Placement
from interv.engine.plan import Plan
from interv.errors import InputError
from interv.methods.base import Fit, Method, NotApplicable, Params
from interv.methods.readings import Readings
from interv.methods.site import Site
from interv.store.info import FitInfo
from interv.topics import Topic


class Aim(NamedTuple):
    """A method's parameters for one topic at one layer."""

    layer: int | None
    shared: Params
    fit: Fit


@dataclass(eq=False)
class Fitted:
    """What a plan's conditions need in order to run."""

    plan: Plan
    readings: Readings
    aims: dict[tuple[Placement, str], list[Aim]] = field(default_factory=dict)
    solved: dict[Condition, float] = field(default_factory=dict)  # α, for those with a strength

    def aims_of(self, condition: Condition) -> list[Aim]:
        assert condition.placement
        return self.aims[condition.placement, condition.topic.name]

    def alpha(self, condition: Condition) -> float | None:
        return self.solved.get(condition, condition.alpha)

    def columns(self, condition: Condition) -> dict[str, Any]:
        """The condition as it is stored. A span has a feature at each layer, which `records` lists."""
        aims = self.aims_of(condition) if condition.traced and condition.goal else []
        feature = aims[0].fit.feature if len(aims) == 1 else None
        return condition.columns | {
            "model": self.plan.checkpoint.id,
            "alpha": self.alpha(condition),
            "feature": feature,
        }

    def records(self) -> list[FitInfo]:
        found = {
            (placement.method.name, topic, layer, artifact.name if artifact else None): aim.fit
            for (placement, topic), aims in self.aims.items()
            for (layer, artifact), aim in zip(placement.sites, aims, strict=True)
        }
        return [
            FitInfo(
                method=method,
                topic=topic,
                layer=layer,
                artifact=name,
                feature=fit.feature,
                evidence=fit.evidence,
            )
            for (method, topic, layer, name), fit in found.items()
        ]


def fit_methods(plan: Plan, readings: Readings) -> Fitted:
    """A condition whose method can't express its topic leaves the plan, with the reason."""
    wanted: dict[Placement, dict[str, Topic]] = defaultdict(dict)
    for condition in plan.conditions:
        if condition.placement and condition.traced:
            wanted[condition.placement][condition.topic.name] = condition.topic
    placed = {
        placement: [Site(readings, plan.spec, list(topics.values()), *site) for site in placement.sites]
        for placement, topics in wanted.items()
    }
    _read_ahead(readings, placed)

    fitted = Fitted(plan, readings)
    for placement, topics in wanted.items():
        method, sites = placement.method, placed[placement]
        shared = [method.load(site) if method.load else {} for site in sites]
        for topic in topics.values():
            try:
                fitted.aims[placement, topic.name] = [
                    Aim(site.layer, params, _checked(method.fit(site, topic), method, plan))
                    for site, params in zip(sites, shared, strict=True)
                ]
            except NotApplicable as reason:
                plan.skip(method.name, f"not applicable: {reason}", topic=topic.name, layer=placement.layer)
    plan.conditions = [
        c for c in plan.conditions if not c.traced or (c.placement, c.topic.name) in fitted.aims
    ]
    return fitted


def _read_ahead(readings: Readings, placed: dict[Placement, list[Site]]) -> None:
    """Everything that the fits will read from the model, in one job."""
    sites = [(placement.method, site) for placement, own in placed.items() for site in own]
    pooling = [site for method, site in sites if "pairs" in method.needs]
    topics = {topic.name: topic for site in pooling for topic in site.topics if readings.pairs(topic)}
    layers = sorted({site.layer for site in pooling if site.layer is not None})
    calls = [call for method, site in sites if method.ahead for call in method.ahead(site)]
    readings.take(list(topics.values()), layers, calls)


def _checked(fit: Fit, method: Method, plan: Plan) -> Fit:
    name, width = method.name, plan.checkpoint.width
    if not isinstance(fit, Fit) or not all(isinstance(t, torch.Tensor) for t in fit.target.values()):
        raise InputError(f"The fit function of {name} must return an interv.Fit whose target holds tensors.")
    if not all(tensor.isfinite().all() for tensor in fit.target.values()):
        raise InputError(f"Fitting {name} gave NaN or infinity. In float16, try --dtype bfloat16 or float32.")
    if method.additive and "v" in fit.target and fit.target["v"].shape != (width,):
        raise InputError(
            f"{name} gave a v of shape {list(fit.target['v'].shape)}, not the model's [{width}]."
        )
    return fit
