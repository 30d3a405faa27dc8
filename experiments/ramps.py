"""`ramp` with less push back after the topic appears. docs/results.md has the command and the result."""

from torch import Tensor

from interv.traces.schedule import AFTER_HIT, ramp


def no_push(step: int, steps: int, hit: Tensor, paused: Tensor, restart: Tensor, begun: Tensor) -> Tensor:
    return ramp(step, steps, hit, paused, restart, begun).clamp(min=0)


def half_push(step: int, steps: int, hit: Tensor, paused: Tensor, restart: Tensor, begun: Tensor) -> Tensor:
    return ramp(step, steps, hit, paused, restart, begun).clamp(min=AFTER_HIT / 2)
