"""Holding a model to the guess that `layout` made about it, before any result depends on the guess."""

from typing import Any

import torch

from interv.errors import InputError
from interv.models.checkpoint import Checkpoint
from interv.models.layout import refusal
from interv.models.tokens import encode
from interv.traces.types import Batch

_TEXTS = ("It was a cold and windy day, so we", "The old man")
# Limits on the relative error of the logits.
_EXACT = 1e-3
_SAME_PASS = 0.02  # in half precision, for two readings of the very same activations
_LEAST, _TIMES_NOISE = 0.03, 4  # in half precision, beside the noise that the proof has measured
_COARSE = 0.25  # where another batch may choose other experts, or quantise differently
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
    for check, reason in _FAULTS.items():
        if not proof["errors"].get(check, 0.0) <= _limit(checkpoint, proof, check):  # NaN is a fault too
            raise failed(checkpoint, reason, proof["dtype"])


def _limit(checkpoint: Checkpoint, proof: dict[str, Any], check: str) -> float:
    if checkpoint.is_quantised:
        return _COARSE
    if proof["dtype"] == "float32":
        return _EXACT
    if check == "parts":
        return _SAME_PASS
    if any("expert" in name and value for name, value in checkpoint.text_config.to_dict().items()):
        return _COARSE
    return min(_LEAST + _TIMES_NOISE * max(0.0, proof.get("noise", 0.0)), _COARSE)


def failed(checkpoint: Checkpoint, reason: str, dtype: str) -> InputError:
    coarse = "" if dtype == "float32" else f" (in {dtype}; --dtype float32 may work)"
    return refusal(checkpoint.id, checkpoint.architecture, reason + coarse)
