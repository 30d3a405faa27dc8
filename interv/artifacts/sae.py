"""Residual-stream SAEs: which a sweep uses, and whether they fit it. `sae_releases` reads them."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from interv.artifacts import compatibility, published, sae_releases
from interv.artifacts.base import Artifact
from interv.artifacts.sae_releases import Release
from interv.artifacts.weights import Weights, check_travels, digest_of, publish_command
from interv.errors import InputError
from interv.models.checkpoint import Checkpoint
from interv.models.layers import chosen_layers
from interv.spec.sweep import Spec
from interv.topics import resolve_topic


def named_layers(spec: Spec, checkpoint: Checkpoint) -> list[int]:
    """Those of the named SAEs or, if none is published at the usual layer, the nearest that has one."""
    if spec.sae or spec.allow_transfer:
        return [layer_of(sae.name, sae.config) for sae in _opened(spec.sae)]
    [usual], layers = chosen_layers(spec.model_name, checkpoint, []), published.saes(checkpoint.id)
    if not layers or usual in layers:
        return []
    return [min(sorted(layers), key=lambda layer: abs(layer - usual))]


def find(spec: Spec, checkpoint: Checkpoint, layers: list[int]) -> list[Artifact]:
    def released(checkpoint_id: str) -> list[str]:
        return [name for layer in layers if (name := published.saes(checkpoint_id).get(layer))]

    names = spec.sae or released(compatibility.owner("sae", spec, checkpoint, layers, released))
    saes = _opened(names, compatibility.how_to_train("sae", spec, checkpoint, layers))
    _check_features(spec, {sae.name: sae.config for sae in saes})
    return [_artifact(sae, spec, checkpoint, layers) for sae in saes]


def given_feature(spec: Spec, topic: Any, name: str) -> int | None:
    """The feature that the user chose for a topic in this SAE, by --feature or in its concept."""
    for typed, index in spec.feature.items():
        if resolve_topic(typed, spec.concepts).name == topic.name:
            return index
    if not isinstance(topic.features, dict):
        return topic.features
    return next((index for key, index in topic.features.items() if _refers_to(key, name)), None)


def _opened(names: list[str], advice: str = "") -> list[Release]:
    return list({sae.name: sae for sae in (sae_releases.open_sae(name, advice) for name in names)}.values())


def _refers_to(key: str, name: str) -> bool:
    """A folder goes by its path, or by the end of it. A release's SAE goes by its repository too."""
    if Path(name).is_absolute():
        return Path(name).match(key.rstrip("/") or "/") or str(Path(key).expanduser().resolve()) == name
    return name in (key, sae_releases.in_registry(*key.partition(":")[::2]))


def layer_of(name: str, config: dict[str, Any]) -> int:
    hook = str(config["metadata"].get("hook_name"))
    if found := re.fullmatch(r"blocks\.(\d+)\.hook_resid_(pre|post)", hook):
        layer = int(found[1]) - 1 if found[2] == "pre" else int(found[1])
        if layer >= 0:
            return layer
    elif found := re.fullmatch(r"(?:\w+\.)*(?:h|layers)\.(\d+)", hook):  # a transformers block's output
        return int(found[1])
    raise InputError(f"{name} reads {hook}, which isn't a block's output. Give a residual-stream SAE.")


def _check_features(spec: Spec, configs: dict[str, dict[str, Any]]) -> None:
    topics = [resolve_topic(name, spec.concepts) for name in [*spec.topic, *spec.concepts]]
    if len(configs) > 1 and (spec.feature or any(isinstance(topic.features, int) for topic in topics)):
        raise InputError(
            f"A feature's index belongs to one SAE, and this sweep has {len(configs)}. Use one SAE and layer "
            'with --feature, or give the concept `features = { "SAE" = INDEX }` in a spec.'
        )
    for name, config in configs.items():
        for topic in topics:
            if (index := given_feature(spec, topic, name)) is not None and index >= config["d_sae"]:
                raise InputError(
                    f"Feature {index}, for {topic.name}, is out of range: {name} has features 0 to "
                    f"{config['d_sae'] - 1}. `interv features` lists the candidates."
                )


def _artifact(sae: Release, spec: Spec, checkpoint: Checkpoint, layers: list[int]) -> Artifact:
    name, metadata, layer = sae.name, sae.config["metadata"], layer_of(sae.name, sae.config)
    model, revision = metadata.get("model_name"), metadata.get("model_revision")
    transfer = compatibility.is_transfer(name, model, revision, sae.config["d_in"], spec, checkpoint)
    compatibility.check_layers(name, [layer], layers)
    # Some of sae-lens's loaders ask for a BOS whatever the model.
    bos = bool(metadata.get("prepend_bos")) and checkpoint.tokenizer.bos_token_id is not None
    seen = tuple(str(topic).casefold() for topic in metadata.get("topics") or ())
    if sae.file:
        return Weights(name, layer, sae.file, spec, bos=bos, transfer=transfer, seen=seen)
    artifact = _LoadedBySaeLens(name, layer, sae, bos=bos, transfer=transfer, seen=seen)
    if spec.remote:
        fix = f"Save it with sae-lens, and put it on the Hub with `{publish_command('FOLDER')}`"
        check_travels(artifact, fix, numbers=2 * sae.config["d_in"] * sae.config["d_sae"])
    return artifact


@dataclass(frozen=True, eq=False)
class _LoadedBySaeLens(Artifact):
    """An SAE in a layout that `layouts` doesn't know. It is downloaded when first used."""

    sae: Release

    @cached_property
    def source(self) -> dict[str, Any]:
        return sae_releases.load_with_sae_lens(self.sae)

    @cached_property
    def digest(self) -> str:
        return digest_of(self.source)
