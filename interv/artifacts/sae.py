"""Residual-stream SAEs, read by sae-lens and handed on as plain tensors and settings."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from interv.artifacts import files, matching, published, request_size
from interv.artifacts.base import Artifact
from interv.errors import InputError, Unavailable, suggest
from interv.topics import resolve_topic

if TYPE_CHECKING:
    from interv.models.checkpoint import Checkpoint
    from interv.spec.sweep import Spec

ARCHITECTURES = ("standard", "jumprelu", "gated", "topk")
# The weights' file, for the loaders that can describe an SAE without asking the Hub for it.
_WEIGHTS_FILES = {"gemma_2": "params.npz"}


def named_layers(spec: Spec, checkpoint: Checkpoint) -> list[int]:
    return [_layer(name, read_config(name)) for name in _names(spec)]


def find(spec: Spec, checkpoint: Checkpoint, layers: list[int]) -> list[Artifact]:
    names, advice = _names(spec), matching.how_to_train("sae", spec, checkpoint, layers)
    if not names:

        def released(checkpoint_id: str) -> list[str]:
            return [name for layer in layers if (name := published.sae_at(checkpoint_id, layer))]

        names = released(matching.owner("sae", spec, checkpoint, layers, released))
    configs = {name: read_config(name, advice) for name in names}
    _check_features(spec, configs)
    return [_artifact(name, config, spec, checkpoint, layers) for name, config in configs.items()]


def given_feature(spec: Spec, topic: Any, name: str) -> int | None:
    """The feature that the user chose for a topic in this SAE, by --feature or in its concept."""
    for typed, index in spec.feature.items():
        if resolve_topic(typed, spec.concepts).name == topic.name:
            return index
    if not isinstance(topic.features, dict):
        return topic.features
    return next((index for key, index in topic.features.items() if _refers_to(key, name)), None)


def read_config(name: str, advice: str = "") -> dict[str, Any]:
    """sae-lens's config for a folder or RELEASE:ID, without the weights."""
    from sae_lens.loading import pretrained_sae_loaders as loaders

    if Path(name).is_absolute():
        config = files.read_json(Path(name, "cfg.json"))
        with _reading(name):
            config = loaders.handle_config_defaulting(config)
    else:
        release, _, sae_id = name.partition(":")
        repo, weights = _registered(release, sae_id)
        if weights:
            files.check_reachable(repo, weights, advice)
        with _reading(name), files.from_hub(repo, advice):
            config = loaders.load_sae_config_from_huggingface(release, sae_id)
    if not all(isinstance(config.get(size), int) for size in ("d_in", "d_sae")):
        raise InputError(f"The config of {name} gives no d_in and d_sae. Give an SAE that sae-lens saved.")
    if config.get("architecture") not in ARCHITECTURES:
        raise InputError(
            f"{name} has the architecture {config.get('architecture')!r}. Give an SAE that is one of: "
            f"{', '.join(ARCHITECTURES)}."
        )
    return {"metadata": {}, "dtype": "float32"} | config


def _names(spec: Spec) -> list[str]:
    names = []
    for given in spec.sae:
        if Path(given).expanduser().is_dir():
            names.append(str(Path(given).expanduser().resolve()))
        elif ":" in given and not Path(given).is_absolute():
            names.append(":".join(part.strip() for part in given.split(":", 1)))
        else:
            raise InputError(
                f"{given} isn't a folder. Give --sae a folder with cfg.json, or RELEASE:ID, such as "
                "gpt2-small-res-jb:blocks.9.hook_resid_pre."
            )
    return list(dict.fromkeys(names))


def _refers_to(key: str, name: str) -> bool:
    """A folder goes by its path, or by the end of it."""
    return (
        key == name
        or (Path(name).is_absolute() and Path(name).match(key.rstrip("/") or "/"))
        or (str(Path(key).expanduser().resolve()) == name)
    )


def _registered(release: str, sae_id: str) -> tuple[str, str | None]:
    """The Hub repository of a release, and the weights' file if its config is no sign that they are there."""
    from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

    registry = get_pretrained_saes_directory()
    if release not in registry:
        if "/" in release:  # any Hub repository in sae-lens's layout
            return release, None
        raise InputError(f"sae-lens has no release {release!r}.{suggest(release, registry)}")
    known = registry[release]
    if sae_id not in known.saes_map:
        hint = suggest(sae_id, known.saes_map) or f" Its ids are like {next(iter(known.saes_map))!r}."
        raise InputError(f"The release {release} has no SAE {sae_id!r}.{hint}")
    file = _WEIGHTS_FILES.get(known.conversion_func)
    return known.repo_id, file and f"{known.saes_map[sae_id]}/{file}"


def _layer(name: str, config: dict[str, Any]) -> int:
    hook = str(config["metadata"].get("hook_name"))
    if found := re.fullmatch(r"blocks\.(\d+)\.hook_resid_(pre|post)", hook):
        layer = int(found[1]) - (found[2] == "pre")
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


def _artifact(
    name: str, config: dict[str, Any], spec: Spec, checkpoint: Checkpoint, layers: list[int]
) -> Artifact:
    metadata, layer = config["metadata"], _layer(name, config)
    model, revision = metadata.get("model_name"), metadata.get("model_revision")
    transfer = matching.is_transfer(name, model, revision, config["d_in"], spec, checkpoint)
    matching.check_layers(name, [layer], layers)
    labels = {"bos": bool(metadata.get("prepend_bos")), "transfer": transfer}
    sae = files.Weights(name, layer, partial(_read, name, config["dtype"]), **labels)
    weights = sae.source if Path(name).is_absolute() else None
    if spec.remote and (problem := request_size.problem(name, config, weights, spec, checkpoint)):
        raise InputError(problem) if spec.sae else Unavailable(problem)
    return sae


def _read(name: str, dtype: str) -> dict[str, Any]:
    from sae_lens import SAE

    with _reading(name):
        if Path(name).is_absolute():
            sae = SAE.load_from_disk(name)
        else:
            with files.from_hub(name, "Or give --sae a folder."):
                sae = SAE.from_pretrained(*name.split(":", 1), dtype=dtype)
    config = sae.cfg
    if config.normalize_activations not in ("none", "layer_norm", "constant_norm_rescale"):
        raise InputError(
            f"{name} expects inputs normalised by {config.normalize_activations}, with statistics that it "
            "doesn't hold. Give the SAE as saved at the end of training, when sae-lens folds them in."
        )
    found = {key: tensor.detach() for key, tensor in sae.state_dict().items()}
    if getattr(config, "rescale_acts_by_decoder_norm", False):
        found["decoder_norm"] = found["W_dec"].float().norm(dim=1)
    return found | {
        "architecture": config.architecture(),
        "k": getattr(config, "k", None),
        "centre": bool((config.metadata.model_from_pretrained_kwargs or {}).get("center_writing_weights")),
        "normalise": config.normalize_activations,
        "subtract_bias": bool(config.apply_b_dec_to_input),
    }


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # its advice is about TransformerLens
            yield
    except InputError:
        raise
    except Exception as error:  # each of sae-lens's loaders fails in its own way
        reason = " ".join(str(error).split())[:200]
        raise InputError(
            f"Can't read the SAE {name}, which may be truncated or damaged "
            f"({type(error).__name__}: {reason}). Download or train it again."
        ) from None
