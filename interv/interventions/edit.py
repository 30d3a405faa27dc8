"""One method's edit toward one topic, at a layer or a span of layers."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from interv.interventions.schedules import ALWAYS, Schedule
from interv.topics import Topic

if TYPE_CHECKING:
    from torch import Tensor

    from interv.artifacts.base import Artifact
    from interv.methods.base import Fit, Method, Params
    from interv.store.info import Goal, Placement


class Ends(NamedTuple):
    """The mean projections of a fit's examples on its direction, which set the scale of `monitor`."""

    negative: float
    positive: float
    spread: float  # their standard deviation within each side


@dataclass(frozen=True)
class Gate:
    """A probe of the prompt's mean activation. The edit applies where weight·x + bias is above 0."""

    topic: str
    layer: int
    component: str
    weight: Tensor | None = field(default=None, compare=False)  # None until it is fitted
    bias: float = 0.0
    accuracy: float | None = None  # on held-out pairs

    @property
    def probe(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("layer", "component", "weight", "bias")}


@dataclass(frozen=True, eq=False, repr=False)
class Edit:
    """Planning says where it goes, fitting gives it `shared` and `fits`, and dosing gives it `alpha`."""

    method: Method
    layers: tuple[int, ...] = ()  # none for an edit of the prompt or of the output logits
    artifacts: tuple[Artifact, ...] = ()  # one for each layer, if the method uses any
    component: str = "block"
    from_layer: int | None = None  # where its direction is fitted, if not at each layer
    topic: Topic = Topic("", (), ())
    goal: Goal | None = None  # None encodes and decodes with no edit
    alpha: float | None = None
    strength: float | None = None
    template: str | None = None  # words put in the prompt: prompting's dose, or beside another method's edit
    placement: Placement | None = None  # where they go, if they are an instruction
    shown: tuple[tuple[str, str], ...] = ()  # the prompts and replies that go before it, as examples
    signs: tuple[int, ...] = ()  # a pilot has yet to find its doses, among those of these signs
    schedule: Schedule = ALWAYS
    positions: str = "last"
    keep_error: bool = False
    gate: Gate | None = None
    scale: float = 1.0  # x + scale·(x̂′ − x)
    shared: tuple[Params, ...] = ()  # for each layer, what the method's `load` gave
    fits: tuple[Fit, ...] = ()  # and what its `fit` gave
    ends: tuple[Ends, ...] = ()  # and its examples' projections, once it stands alone

    def __repr__(self) -> str:
        shown = ("method", "topic", "layer", "last_layer", "alpha", "strength")
        return f"Edit({', '.join(f'{n}={v!r}' for n, v in self.columns.items() if n in shown)})"

    @property
    def traced(self) -> bool:
        """Whether it happens inside the model."""
        return self.method.where != "prompt"

    @property
    def place(self) -> tuple[Any, ...]:
        """Equal for edits that differ only in their topic, their dose and when they apply."""
        return self.method, self.layers, self.component, self.from_layer, self.artifacts, self.fitted_for

    @property
    def fitted_for(self) -> str:
        """The positions that its fit assumes."""
        return self.positions if self.method.fits_positions else "last"

    @property
    def needs(self) -> set[str]:
        """A method that needs a direction takes it from the pairs, unless one was given."""
        needs = set(self.method.needs)
        return needs | {"pairs"} if "direction" in needs and not self.artifacts else needs

    @property
    def fitted_at(self) -> tuple[int, ...]:
        """A method that needs a direction still finds its thresholds at each layer."""
        return self.layers if self.from_layer is None or "direction" in self.needs else (self.from_layer,)

    def scaled(self, factor: float) -> Edit:
        """With `factor` times its change to x. For an additive edit, that is `factor` times its dose."""
        goal = self.goal
        if factor < 0:
            goal = "suppress" if goal == "promote" else "promote"
        if not self.method.additive or self.alpha is None:
            return replace(self, goal=goal, scale=self.scale * factor)
        strength = None if self.strength is None else self.strength * factor
        return replace(self, goal=goal, alpha=self.alpha * factor, strength=strength)

    @property
    def layers_with_artifacts(self) -> list[tuple[int | None, Artifact | None]]:
        if not self.layers:
            return [(None, None)]
        return list(zip(self.layers, self.artifacts or [None] * len(self.layers), strict=True))

    @property
    def sign(self) -> int:
        """−1 where a larger α pushes away from the topic."""
        return -1 if sum(fit.sign for fit in self.fits) < 0 else 1

    @property
    def columns(self) -> dict[str, Any]:
        """How a stored row names it. A span has a feature at each layer, which run.json lists."""
        return {
            "method": self.method.name,
            "topic": self.topic.name,
            "layer": min(self.layers, default=None),
            "last_layer": max(self.layers, default=None),
            "component": self.component if self.layers else None,
            "from_layer": self.from_layer,
            "alpha": self.alpha if self.scale == 1 else None,
            "strength": self.strength if self.scale == 1 else None,
            "schedule": self.schedule.name,
            "positions": self.positions,
            "when": self.gate.topic if self.gate else None,
            "keep_error": self.keep_error,
            "artifact": ", ".join(dict.fromkeys(artifact.name for artifact in self.artifacts)) or None,
            "feature": self.fits[0].feature if self.goal and len(self.fits) == 1 else None,
            "transfer": any(artifact.transfer for artifact in self.artifacts),
            "template": self.template,
            "placement": self.placement,
            "goal": self.goal,
            "role": self.method.role,
        }
