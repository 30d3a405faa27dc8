"""Whether an artifact fits a sweep's model and layers. One that doesn't would give plausible nonsense."""

import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from interv.artifacts import published
from interv.artifacts.public_configs import without_paths
from interv.artifacts.published import layer_words
from interv.errors import InputError, Unavailable
from interv.models.checkpoint import Checkpoint
from interv.spec.sweep import Spec

_FLAGS = {"sae": "--sae", "tuned-lens": "--tuned-lens", "reft-r1": "--reft"}


def is_transfer(
    name: str, model: str | None, revision: str | None, width: int, spec: Spec, checkpoint: Checkpoint
) -> bool:
    """Whether an artifact, which records this model, revision and width, comes from another checkpoint."""
    if width != checkpoint.width:
        raise InputError(
            f"{name} fits {model or 'a model'}, of width {width}, but {checkpoint.id} has width "
            f"{checkpoint.width}. Use it with that model, or give one for this."
        )
    difference = _difference(model, revision, checkpoint) if model else None
    if difference and not spec.allow_transfer:
        raise InputError(
            f"{name} was trained on {model}, {difference}. Use it with that model, or add --allow-transfer "
            "to use it here, with its rows labelled."
        )
    return bool(difference)


def _difference(model: str, revision: str | None, checkpoint: Checkpoint) -> str | None:
    """How the model that an artifact records differs from this one, in words, if it does."""
    if checkpoint.is_folder:
        # A folder's revision is a hash of its files, which follows it when it moves.
        if checkpoint.is_revision(revision) if revision else Path(model).resolve() == Path(checkpoint.id):
            return None
        if without_paths(model) == without_paths(checkpoint.id):
            return "before its files changed or in another folder"
        return f"not on {checkpoint.id}"
    theirs, ours = (published.canonical(name).lower() for name in (model, checkpoint.id))
    if theirs not in (ours, ours.partition("/")[2]):  # TransformerLens's names leave out the owner
        return f"not on {checkpoint.id}"
    # Other tools may record a branch, and a model that is already loaded has no commit to compare with.
    pinned = re.match("[0-9a-f]{20}", str(revision)) and checkpoint.loaded is None
    if pinned and not checkpoint.is_revision(revision):
        return f"at revision {revision}, not {checkpoint.revision}"
    return None


def check_layers(name: str, own: Sequence[int], layers: Sequence[int]) -> list[int]:
    """The sweep's layers that the artifact has. There must be one."""
    if shared := [layer for layer in layers if layer in own]:
        return shared
    raise InputError(f"{name} fits {layer_words(own)}, not {layer_words(layers)}. Use --layer {own[0]}.")


def owner(
    method: str, spec: Spec, checkpoint: Checkpoint, layers: list[int], has: Callable[[str], Any]
) -> str:
    """The checkpoint whose published artifact to use: this one or, with --allow-transfer, a sibling."""
    if has(checkpoint.id):
        return checkpoint.id
    sibling = next((other for other in published.siblings(checkpoint.id) if has(other)), None)
    if sibling and spec.allow_transfer:
        return sibling
    elsewhere = published.artifacts_for(checkpoint.id).get(method)
    where = f" at {layer_words(layers)} (there is {elsewhere})" if elsewhere else ""
    lend = f" --allow-transfer would use that of {sibling}." if sibling else ""
    raise Unavailable(
        f"No published {method} is known for {checkpoint.id}{where}.{lend} "
        + how_to_train(method, spec, checkpoint, layers)
    )


def how_to_train(method: str, spec: Spec, checkpoint: Checkpoint, layers: list[int]) -> str:
    model = checkpoint.id if spec.remote else spec.model_name
    where = "--remote" if spec.remote and method == "sae" else "--model"  # the others need gradients
    words = ["interv", "train", method, where, model, "--layer", str(layers[0])]
    if method != "tuned-lens":
        words += [word for topic in spec.topic for word in ("--topic", topic)]
    return f"Train one with `{shlex.join(words)}`, and give its folder to {_FLAGS[method]}."
