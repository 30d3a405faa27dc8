"""What a job does around its calls, inside NDIF's sandbox.

Every value that a trace reads from the model crosses a socket there. So a job adds two things to each call's
layout: a `head_copy`, from which logits are computed on this side, and `packing`, which `traces.packing`
describes. The job's first call is the proof, which checks both against the model itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from interv.backends.deferred import replace_shared, resolve
from interv.traces.capture import copy_head, with_activation
from interv.traces.model import placed

if TYPE_CHECKING:
    from interv.backends.base import Call
    from interv.models.checkpoint import Checkpoint

# Only attention mixes their positions, under whatever mask they are given, and they take a list of positions
# as `logits_to_keep`. Another model might raise in the server's process, where a job can't catch it.
PACKED = {
    *("gemma", "gemma2", "gemma3", "gemma3_text", "gpt2", "gpt_neox", "gpt_oss", "gptj", "llama"),
    *("mistral", "mixtral", "olmo2", "olmo3", "phi3", "qwen2", "qwen3", "qwen3_moe"),
}


def job_settings(checkpoint: Checkpoint, calls: Sequence[Call]) -> dict[str, Any]:
    """The arguments of `run_job`, which the client chooses."""
    packs = checkpoint.architecture in PACKED and checkpoint.attention in ("sdpa", "eager")
    window = getattr(checkpoint.text_config, "sliding_window", None) or checkpoint.context
    return {
        "layout": checkpoint.layout,
        "width": checkpoint.width,
        # The copy is as large as the logits of `width` positions.
        "copies_head": sum(call.logits for call in calls) > checkpoint.width,
        "longest_packed": min(window, checkpoint.context) if packs else None,
    }


def run_job(
    model: Any,
    work: list[tuple[Any, dict[str, Any]]],
    layout: dict[str, Any],
    width: int,
    copies_head: bool,
    longest_packed: int | None,
) -> list[Any]:
    """Each trace's result."""
    added: dict[str, Any] = {}

    def prepare(x: Tensor) -> torch.device:
        if longest_packed:
            added["packing"] = {"longest": longest_packed, "dtype": x.dtype}
        if copies_head and _has_no_weights(model):
            try:  # noqa: SIM105, since older servers don't allow contextlib
                added["head_copy"] = copy_head(model, layout, width, x)
            except torch.OutOfMemoryError:  # the job is slower without it, but still right
                pass
        return x.device

    device = with_activation(model, layout, prepare)
    kept: dict[str, Any] = {}  # what one trace fetched or computed, for those after it
    on_device: dict[int, Any] = {}
    results = []
    for trace, args in work:
        args = resolve(model, _with_layout(args, added), kept)
        args, on_device = _on_device(args, device, on_device)
        results.append(trace(model, **args))
    return results


def _has_no_weights(model: Any) -> bool:
    """A server that checks no keys runs a job beside the weights, where a copy would only take memory."""
    return next(model._module.parameters()).is_meta


def _with_layout(value: Any, added: dict[str, Any]) -> Any:
    """`value` with more in each of its layouts, including those of its recipes."""
    if type(value) is list:
        return [_with_layout(item, added) for item in value]
    if type(value) is not dict:
        return value
    found = {key: _with_layout(item, added) for key, item in value.items()}
    if type(found.get("layout")) is dict:
        found["layout"] |= added
    return found


def _on_device(args: dict[str, Any], device: torch.device, earlier: dict[int, Any]) -> tuple[Any, Any]:
    """A call's shared weights on the GPU, and those copies by id. What the last call moved stays there."""
    copies: dict[int, tuple[Tensor, Tensor]] = {}  # with each original, so that its id isn't reused

    def moved(weight: Tensor, layer: int | None) -> Tensor:
        if id(weight) not in copies:
            copies[id(weight)] = earlier.get(id(weight)) or (weight, placed({"w": weight}, device)["w"])
        return copies[id(weight)][1]

    return replace_shared(args, moved), copies
