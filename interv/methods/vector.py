"""Directions made elsewhere (`--vector FILE`), evaluated as x̂′ = x + α·v for every topic."""

from collections.abc import Iterator
from pathlib import Path

from interv._util import cache
from interv.artifacts import directions
from interv.artifacts.base import Artifact
from interv.artifacts.directions import Directions
from interv.errors import InputError, Unavailable
from interv.methods.base import Fit, Method
from interv.methods.site import Site
from interv.models.checkpoint import Checkpoint
from interv.spec.sweep import Spec
from interv.topics import Topic


def named_layers(spec: Spec, checkpoint: Checkpoint) -> list[int | tuple[int, ...]]:
    """Each vector's own layer, or its several layers, which one condition edits together."""
    own = [sorted(layer for layer in found if layer is not None) for _, found in _vectors(spec, checkpoint)]
    return [layers[0] if len(layers) == 1 else tuple(layers) for layers in own if layers]


def artifacts(spec: Spec, checkpoint: Checkpoint, layers: list[int]) -> list[Artifact]:
    if not spec.vector:
        raise Unavailable("The method vector needs a direction. Give one with --vector FILE.")
    placed = []
    for name, found in _vectors(spec, checkpoint):
        at = {layer: v for layer in layers if (v := found.get(layer, found.get(None))) is not None}
        if not at:
            raise InputError(
                f"{name} is for layer {', '.join(map(str, found))}, not {', '.join(map(str, layers))}. "
                "Leave out --layer to add it there."
            )
        placed += [Artifact(name, layer, cache.digest(v.tolist()), v) for layer, v in at.items()]
    return placed


def _vectors(spec: Spec, checkpoint: Checkpoint) -> Iterator[tuple[str, Directions]]:
    paths = [Path(given) if isinstance(given, str | Path) else None for given in spec.vector]
    files = [path.name for path in paths if path]
    for number, (given, path) in enumerate(zip(spec.vector, paths, strict=True), 1):
        name = str(path or f"vector {number}")
        found = directions.by_layer(directions.load(given, name), name, checkpoint.layers, checkpoint.width)
        # A file's name is only a hint, so --layer overrules it.
        hint = directions.layer_in_name(path) if path and None in found and not spec.layer else None
        if hint is not None:
            found = directions.by_layer({hint: found[None]}, name, checkpoint.layers, checkpoint.width)
        yield path.name if path and len(set(files)) == len(files) else name, found


def fit(site: Site, topic: Topic) -> Fit:
    assert site.artifact
    return Fit({"v": site.artifact.source}, evidence={"norm": float(site.artifact.source.norm())})


METHOD = Method("vector", fit, artifacts=artifacts, layers=named_layers)
