"""A direction made elsewhere (`--vector FILE`), evaluated as x̂′ = x + α·v for every topic."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from interv._util import cache
from interv.artifacts.base import Artifact
from interv.errors import InputError, Unavailable
from interv.methods.base import Fit, Method
from interv.methods.site import Site
from interv.models.checkpoint import Checkpoint
from interv.spec.sweep import Spec
from interv.topics import Topic

_READERS: dict[str, Callable[[Path], Any]] = {
    ".safetensors": load_file,
    ".npy": lambda path: torch.from_numpy(np.load(path, allow_pickle=False).astype(np.float32)),
    ".pt": lambda path: torch.load(path, map_location="cpu", weights_only=True),
    ".pth": lambda path: torch.load(path, map_location="cpu", weights_only=True),
}


def read_vector(path: Path, width: int) -> torch.Tensor:
    if path.suffix.lower() not in _READERS:
        raise InputError(f"Can't read {path} as a vector. Save it as one of: {', '.join(_READERS)}.")
    try:
        found = _READERS[path.suffix.lower()](path)
    except FileNotFoundError:
        raise InputError(f"There is no file {path}. Check --vector.") from None
    except (OSError, ValueError, EOFError, RuntimeError, SafetensorError, pickle.UnpicklingError):
        raise InputError(
            f"{path} is damaged, or holds more than plain numbers. Save one tensor in it."
        ) from None
    tensors = list(found.values()) if isinstance(found, dict) else [found]
    if len(tensors) != 1 or not isinstance(tensors[0], torch.Tensor):
        raise InputError(f"{path} must hold exactly one tensor. Save the direction in a file of its own.")
    v = tensors[0].detach().squeeze().float()
    if v.shape != (width,):
        raise InputError(
            f"{path} has shape {list(tensors[0].shape)}, and this model needs a vector of {width}."
        )
    if not v.isfinite().all() or not v.any():
        raise InputError(f"{path} is all zeros, or holds NaN or infinity. Save a real direction.")
    return v


def artifacts(spec: Spec, checkpoint: Checkpoint, layers: list[int]) -> list[Artifact]:
    if not spec.vector:
        raise Unavailable("The method vector needs a direction. Give one with --vector FILE.")
    alike = len({path.name for path in spec.vector}) < len(spec.vector)
    found = []
    for path in spec.vector:
        v = read_vector(path.expanduser(), checkpoint.width)
        name, digest = str(path) if alike else path.name, cache.digest(v.tolist())
        found += [Artifact(name, layer, digest, v) for layer in layers]
    return found


def fit(site: Site, topic: Topic) -> Fit:
    assert site.artifact
    return Fit({"v": site.artifact.source}, evidence={"norm": float(site.artifact.source.norm())})


METHOD = Method("vector", fit, artifacts=artifacts)
