"""Whether an SAE fits in an NDIF request, which carries it whole and compressed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from interv.spec.command import command

if TYPE_CHECKING:
    from interv.models.checkpoint import Checkpoint
    from interv.spec.sweep import Spec

# What zstd leaves of normally distributed weights, by bytes to a number. The backend checks the real request.
_COMPRESSED = {2: 0.78, 4: 0.92}
_SAMPLE_BYTES = 4_000_000


def problem(
    name: str, config: dict[str, Any], weights: dict[str, Any] | None, spec: Spec, checkpoint: Checkpoint
) -> str | None:
    """Why it can't be sent, if it can't. Weights that aren't downloaded yet are judged by their config."""
    from interv.backends.ndif import limits

    if weights is None:
        itemsize = getattr(torch, config["dtype"].removeprefix("torch.")).itemsize
        size = 2 * config["d_in"] * config["d_sae"] * itemsize
        sent = size * _COMPRESSED.get(itemsize, 1.0)
    else:
        tensors = [value for value in weights.values() if isinstance(value, Tensor)]
        size, sent = sum(tensor.nbytes for tensor in tensors), sum(map(_compressed_bytes, tensors))
    if sent <= limits.REQUEST_BYTES:
        return None
    local = command(spec.model_copy(update={"remote": None, "model": checkpoint.id}))
    return (
        f"The SAE {name} is {size / 1e6:,.0f} MB, about {sent / 1e6:,.0f} MB compressed, and an NDIF request "
        f"holds {limits.REQUEST_BYTES / 1e6:,.0f} MB. Use a smaller SAE, or run it locally: {local}"
    )


def _compressed_bytes(tensor: Tensor) -> float:
    import zstandard

    sample = tensor[:: tensor.nbytes // _SAMPLE_BYTES + 1].contiguous().view(torch.uint8).numpy().tobytes()
    return tensor.nbytes * len(zstandard.compress(sample)) / len(sample)
