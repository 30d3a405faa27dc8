"""Generating stored rows again, to see whether the same settings still give them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torch import Tensor

from interv.traces.generate import decide, generate

if TYPE_CHECKING:
    from interv.traces.edit import State
    from interv.traces.types import Batch, Edit


def replay(
    model: Any,
    layout: dict[str, Any],
    batch: Batch,
    edits: list[Edit],
    stored: Tensor,
    rounding: float,
    **options: Any,
) -> dict[str, Tensor]:
    """`generate`, with each near tie going to the `stored` token [rows, steps].

    Another batch or device rounds differently, by up to `rounding` of the largest logit.
    """

    def force(logits: Tensor, step: int, state: State) -> tuple[Tensor, Tensor]:
        margin = 1e-3 + rounding * logits.amax(1, keepdim=True).abs()
        favoured = state["batch"]["stored"][state["rows"], step, None]
        return decide(logits.scatter_add(1, favoured, margin), step, state)

    with_stored: Any = {**batch, "stored": stored}  # a batch's tensors go to the model's device once
    return generate(model, layout, with_stored, edits, force=force, **options)
