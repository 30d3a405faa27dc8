"""Holding a model to the guess that `layout` made about it, before any result depends on the guess."""

from typing import Any

import torch

from interv.errors import InputError
from interv.models.checkpoint import Checkpoint
from interv.models.layout import refusal
from interv.models.tokens import encode
from interv.traces.types import Batch

_TEXTS = ("It was a cold and windy day, so we", "The old man")
# Relative errors of the logits. Coarser arithmetic than float32 differs this much between batches.
_EXACT, _COARSE = 1e-3, 0.25
_SAME_PASS = 0.02  # for `parts`, whose two readings start from the very same activations
_FAULTS = {
    "stream": "its blocks don't pass on one vector for each position",
    "edit": "an edit to a block's output doesn't reach the next block",
    "parts": "its logits aren't its head's reading of its last block, through its final norm",
    "padding": "padding a text changes its logits",
    "cache": "generating with its cache doesn't give the logits of one plain pass",
    "packing": "texts that share a sequence under a mask don't give the logits of one plain pass",
}


def proof_arguments(checkpoint: Checkpoint) -> dict[str, Any]:
    """For `traces.proof.prove`: a row to end early, then a long one and a padded one, for three steps."""
    long, short = (encode(checkpoint, text) for text in _TEXTS)
    rows, none = torch.tensor([1, 0, 1]), torch.zeros(0, dtype=torch.long)
    batch = Batch(
        prompts=[long[:8], short[:3]],
        prompt_of_row=rows,
        condition_of_row=rows,
        steps=3,
        width=checkpoint.width,
        stop_tokens=none,
        tracked=none,
        temperature=0.0,
        seeds=rows,
        seed_of_row=rows,
        sites=torch.ones(3),
        word_edges=None,
    )
    return {"layout": checkpoint.layout, "layers": checkpoint.layers, "batch": batch}


def check_proof(checkpoint: Checkpoint, proof: dict[str, Any]) -> None:
    """Refuse a model whose result from `traces.proof.prove` shows a fault."""
    exact = proof["dtype"] == "float32" and not checkpoint.is_quantised
    for check, reason in _FAULTS.items():
        coarse = _SAME_PASS if check == "parts" else _COARSE
        if not proof["errors"].get(check, 0.0) <= (_EXACT if exact else coarse):  # NaN is a fault too
            raise failed(checkpoint, reason, proof["dtype"])


def failed(checkpoint: Checkpoint, reason: str, dtype: str) -> InputError:
    coarse = "" if dtype == "float32" else f" (in {dtype}; --dtype float32 may work)"
    return refusal(checkpoint.id, checkpoint.architecture, reason + coarse)
