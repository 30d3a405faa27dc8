"""What a method can ask about the model while it is being fitted."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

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
    holding_out: bool = False  # `pooled` leaves out the pairs that `split` holds out

    @property
    def checkpoint(self) -> Checkpoint:
        return self.readings.backend.checkpoint

    def pooled(self, topic: Topic) -> tuple[Tensor, Tensor]:
        """The pooled activation [pairs, d] of each positive, and of each negative, sentence."""
        assert self.layer is not None
        positive, negative = self.readings.pooled(topic, self.layer)
        kept = self.split(topic)[1] if self.holding_out else slice(None)
        return positive[kept], negative[kept]

    def split(self, topic: Topic, count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """A fifth of the pairs to hold out, and the rest. Whole pairs, since their sides share most words."""
        order = np.random.default_rng(self.spec.seed).permutation(count or len(self.readings.pairs(topic)))
        return order[: max(1, len(order) // 5)], order[max(1, len(order) // 5) :]

    def run(self, trace: Callable[..., dict[str, Tensor]], key: Any, **args: Any) -> dict[str, Tensor]:
        """`trace(model, **args)`, cached. `key` is JSON that identifies the arguments."""
        return self.readings.cached(
            [Call(trace, args, self.readings.key(trace.__name__, key, self.readings.encoding))]
        )[0]
