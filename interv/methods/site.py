"""What a method can ask about the model while it is being fitted."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from interv.backends.base import Call

if TYPE_CHECKING:
    from torch import Tensor

    from interv.artifacts.base import Artifact
    from interv.methods.readings import Readings
    from interv.models.checkpoint import Checkpoint
    from interv.spec.sweep import Spec
    from interv.topics import Topic


@dataclass(frozen=True, eq=False)
class Site:
    """One layer of one model, with the method's artifact for it, if it uses one."""

    readings: Readings
    spec: Spec
    topics: list[Topic]
    layer: int | None
    artifact: Artifact | None = None
    memo: dict[str, Any] = field(default_factory=dict)  # what `load` leaves for `fit`

    @property
    def checkpoint(self) -> Checkpoint:
        return self.readings.backend.checkpoint

    def pooled(self, topic: Topic) -> tuple[Tensor, Tensor]:
        """The mean activation [pairs, d] of each positive, and of each negative, sentence."""
        assert self.layer is not None
        return self.readings.pooled(topic, self.layer)

    def run(self, trace: Callable[..., dict[str, Tensor]], key: Any, **args: Any) -> dict[str, Tensor]:
        """`trace(model, **args)`, cached. `key` is JSON that identifies the arguments."""
        return self.readings.cached(
            [Call(trace, args, self.readings.key(trace.__name__, key, self.readings.encoding))]
        )[0]
