"""From an SAE's name to its config and its weights' file. sae-lens's registry describes the releases."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from interv.artifacts import layouts, published
from interv.artifacts.folders import Folder, HubFolder, locate, read_json
from interv.artifacts.weights import File
from interv.errors import InputError, suggest

ARCHITECTURES = ("standard", "jumprelu", "gated", "topk")
CONFIG, SPARSIFY_RUN = "cfg.json", "config.json"
SPARSIFY = "sae.safetensors"
# The weights' file in each layout that `layouts.sae` reads, by the name of sae-lens's loader.
_FILES = {
    None: "sae_weights.safetensors",
    "gemma_2": "params.npz",
    "gemma_3": "params.safetensors",
    "llama_scope": "checkpoints/final.safetensors",
    "dictionary_learning_1": "ae.pt",
}

Config = dict[str, Any]  # as sae-lens has it


@dataclass(frozen=True)
class Release:
    name: str  # an absolute folder, RELEASE:ID, or a place on the Hub
    config: Config
    folder: Folder
    file: File | None  # None where only sae-lens knows the layout


def open_sae(given: str, advice: str = "") -> Release:
    """No weights are read."""
    release, colon, sae_id = (part.strip() for part in given.partition(":"))
    if colon and not Path(given).expanduser().is_dir() and not Path(given).is_absolute():
        if name := in_registry(release, sae_id):
            release, _, sae_id = name.partition(":")
            return _registered(release, sae_id, advice)
        if "/" not in release:
            raise _not_registered(release, sae_id)
    example = "RELEASE:ID, such as gpt2-small-res-jb:blocks.9.hook_resid_pre, or OWNER/REPO on the Hub"
    return _from_folder(locate(given, "--sae", example))


def in_registry(release: str, sae_id: str) -> str | None:
    """RELEASE:ID, for an SAE that is named so, or by its repository and its folder there."""
    names = [
        f"{known.release}:{own}"
        for known in _registry().values()
        if release.lower() in (known.release.lower(), known.repo_id.lower())
        for own, path in known.saes_map.items()
        if sae_id.strip("/") in (own, path)
    ]
    return max(names, key=lambda name: bool(published.paper_features(name)), default=None)


def load_with_sae_lens(sae: Release) -> dict[str, Any]:
    from sae_lens import SAE

    with _reading(sae.name, sae.folder):
        loaded = SAE.from_pretrained(*sae.name.split(":", 1), dtype=sae.config["dtype"])
        settings = _settings(sae.name, _checked(sae.name, loaded.cfg.to_dict()))
        return layouts.finite(layouts.sae(loaded.state_dict(), **settings))


def _registry() -> dict[str, Any]:
    from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

    return get_pretrained_saes_directory()


def _not_registered(release: str, sae_id: str) -> InputError:
    if release not in _registry():
        return InputError(f"sae-lens has no release {release!r}.{suggest(release, _registry())}")
    ids = _registry()[release].saes_map
    hint = suggest(sae_id, ids) or f" Its ids are like {next(iter(ids))!r}."
    return InputError(f"The release {release} has no SAE {sae_id!r}.{hint}")


def _registered(release: str, sae_id: str, advice: str) -> Release:
    from sae_lens.loading import pretrained_sae_loaders as loaders

    name, known = f"{release}:{sae_id}", _registry()[release]
    folder, threshold = HubFolder(known.repo_id, known.saes_map[sae_id], advice, known.repo_type), None
    file = _FILES.get(known.conversion_func)
    if known.conversion_func == "goodfire":  # the registry names the file itself
        folder, file = folder / "..", folder.name
    if file:
        folder.pin(file)
    with _reading(name, folder):
        config = _checked(name, loaders.load_sae_config_from_huggingface(release, sae_id))
        if known.conversion_func == "llama_scope":
            own = loaders.get_llama_scope_config_from_hf(folder.repo, folder.inside, "cpu")
            threshold = own["jump_relu_threshold"]
    if not file:
        return Release(name, config, folder, None)
    settings = _settings(name, config, threshold, known.norm_scaling_factor.get(sae_id))
    convert = layouts.dictionary_learning_sae if file == "ae.pt" else layouts.sae
    return Release(name, config, folder, File(folder, file, convert, settings))


def _from_folder(folder: Folder) -> Release:
    name, own = str(folder), read_json(folder.path(CONFIG))
    with _reading(name, folder):
        if "d_sae" not in own and "k" in own:
            config, file = _from_sparsify(folder, own), SPARSIFY
        else:
            config, file = _from_sae_lens(own), _FILES[None]
    config = _checked(name, config)
    config["metadata"].setdefault("model_revision", own.get("model_revision"))  # where `publish` puts it
    return Release(name, config, folder, File(folder, file, layouts.sae, _settings(name, config)))


def _from_sae_lens(own: Config) -> Config:
    """Some releases' configs lack settings that only the registry has. A copy of one gets them too.

    A copy is known by its model and hook. Since sae-lens began to record centring, an SAE that it trains
    says whether it was centred, and so is never taken for a copy.
    """
    from sae_lens.loading.pretrained_sae_loaders import handle_config_defaulting

    config = handle_config_defaulting(own)
    metadata = config.setdefault("metadata", {})
    if "center_writing_weights" in (metadata.get("model_from_pretrained_kwargs") or {}):
        return config
    for known in _registry().values():
        same_hook = any(sae_id.startswith(str(metadata.get("hook_name"))) for sae_id in known.saes_map)
        if known.model != metadata.get("model_name") or not same_hook:
            continue
        added = known.config_overrides or {}
        if "model_from_pretrained_kwargs" in added:
            metadata["model_from_pretrained_kwargs"] = added["model_from_pretrained_kwargs"]
        # sae-lens's trainer records the normalisation that it used, where a converted SAE may be wrong.
        if "normalize_activations" in added and not (own | metadata).get("sae_lens_training_version"):
            config["normalize_activations"] = added["normalize_activations"]
    return config


def _from_sparsify(folder: Folder, own: Config) -> Config:
    """sparsify names a folder for its module, and records the model in the config of the whole run."""
    run = read_json(path) if folder.name and (path := (folder / "..").find(SPARSIFY_RUN)) else {}
    kinds = [kind for kind in ("transcode", "skip_connection", "signed") if own.get(kind) or run.get(kind)]
    model = {"model_name": run.get("model"), "model_revision": run.get("model_revision")}
    return {
        "architecture": f"sparsify's {kinds[0]}" if kinds else own.get("activation", "topk"),
        "d_in": own["d_in"],
        "d_sae": own.get("num_latents") or own["d_in"] * own["expansion_factor"],
        "k": own["k"],
        "metadata": model | {"hook_name": folder.name, "prepend_bos": True},
    }


def _checked(name: str, config: Config) -> Config:
    if not all(isinstance(config.get(size), int) for size in ("d_in", "d_sae")):
        raise InputError(f"The config of {name} gives no d_in and d_sae. Give an SAE that sae-lens saved.")
    if config.get("architecture") not in ARCHITECTURES:
        raise InputError(
            f"{name} has the architecture {config.get('architecture')!r}. Give an SAE that is one of: "
            f"{', '.join(ARCHITECTURES)}."
        )
    dtype = str(config.get("dtype", "float32")).removeprefix("torch.")
    if dtype not in ("float64", "float32", "bfloat16", "float16"):
        raise InputError(f"The config of {name} has the dtype {dtype!r}. Give an SAE that sae-lens saved.")
    return {"metadata": {}} | config | {"dtype": dtype}


def _settings(
    name: str, config: Config, threshold: float | None = None, scale: float | None = None
) -> Config:
    """The arguments of `layouts.sae`."""
    normalise, topk = config.get("normalize_activations", "none"), config["architecture"] == "topk"
    if normalise != "expected_average_only_in":
        scale = None
    if not scale and normalise not in ("none", "layer_norm", "constant_norm_rescale"):
        raise InputError(
            f"{name} expects inputs normalised by {normalise}, with statistics that it doesn't hold. "
            "Give the SAE as saved at the end of training, when sae-lens folds them in."
        )
    if topk and not (isinstance(config.get("k"), int) and 0 < config["k"] <= config["d_sae"]):
        raise InputError(f"The config of {name} gives no k from 1 to its width. Download or train it again.")
    loading = config["metadata"].get("model_from_pretrained_kwargs") or {}
    rescale = topk and bool(config.get("rescale_acts_by_decoder_norm"))
    return {
        "config": {key: config[key] for key in ("d_in", "d_sae", "dtype")}
        | {"threshold": threshold, "scale": scale, "rescale": rescale},
        "use": {
            "architecture": config["architecture"],
            "k": config["k"] if topk else None,
            "centre": bool(loading.get("center_writing_weights")),
            "normalise": "none" if scale else normalise,
            "subtract_bias": bool(config.get("apply_b_dec_to_input", True)),
        },
    }


@contextmanager
def _reading(name: str, folder: Folder) -> Iterator[None]:
    """Turns any failure into one message, and hides sae-lens's warnings, which are about TransformerLens."""
    reaching = folder.reaching() if isinstance(folder, HubFolder) else nullcontext()
    try:
        with warnings.catch_warnings(action="ignore"), reaching:
            yield
    except InputError:
        raise
    except Exception as error:  # each of sae-lens's loaders fails in its own way
        reason = " ".join(str(error).split())[:200]
        raise InputError(
            f"Can't read the SAE {name}, which may be truncated or damaged "
            f"({type(error).__name__}: {reason}). Download or train it again."
        ) from None
