"""Getting an artifact's files, and reading them without running any code that they may hold."""

from __future__ import annotations

import hashlib
import json
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from interv._util import cache
from interv.artifacts.base import Artifact
from interv.errors import InputError, Unavailable


class Weights(Artifact):
    """An artifact whose `source` is read when first used, so that a dry run downloads no weights."""

    read: Callable[[], dict[str, Any]]

    def __init__(self, name: str, layer: int, read: Callable[[], dict[str, Any]], **labels: bool) -> None:
        vars(self).update(name=name, layer=layer, read=read, **labels)

    @cached_property
    def source(self) -> dict[str, Any]:  # type: ignore[override]
        found = self.read()
        for name, value in found.items():
            if isinstance(value, Tensor) and not all(part.isfinite().all() for part in value.split(1024)):
                raise InputError(f"{self.name} has NaN or infinity in {name}. Download or train it again.")
        return found

    @cached_property
    def digest(self) -> str:  # type: ignore[override]
        return cache.digest({k: _hash(v) if isinstance(v, Tensor) else v for k, v in self.source.items()})

    def checked(self) -> Weights:
        """Read it now, which finds a damaged file."""
        _ = self.source
        return self


def _hash(tensor: Tensor) -> str:
    return hashlib.sha256(tensor.contiguous().view(torch.uint8).numpy().data).hexdigest()


def existing_folder(given: str, flag: str) -> Path:
    folder = Path(given).expanduser()
    if not folder.is_dir():
        raise InputError(f"{given} isn't a folder. Give {flag} the folder that holds the files.")
    return folder.resolve()


@contextmanager
def from_hub(repo: str, advice: str) -> Iterator[None]:
    import httpx
    from huggingface_hub import errors

    try:
        yield
    except (errors.HfHubHTTPError, errors.EntryNotFoundError, httpx.HTTPError, ConnectionError):
        raise Unavailable(
            f"The Hub didn't serve {repo}. Check the network and your access. {advice}"
        ) from None


def check_reachable(repo: str, file: str, advice: str, repo_type: str | None = None) -> None:
    """Raise Unavailable unless the file is cached or the Hub offers it. Nothing is downloaded."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    if not isinstance(try_to_load_from_cache(repo, file, repo_type=repo_type), str):
        with from_hub(repo, advice):
            get_hf_file_metadata(hf_hub_url(repo, file, repo_type=repo_type))


def download(repo: str, file: str, advice: str, repo_type: str | None = None) -> Path:
    from huggingface_hub import hf_hub_download

    with from_hub(repo, advice):
        return Path(hf_hub_download(repo, file, repo_type=repo_type))


def read_json(path: Path) -> dict[str, Any]:
    try:
        found = json.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}. Give the artifact's whole folder.") from None
    except ValueError as error:
        raise InputError(
            f"{path} is truncated or isn't JSON ({error}). Download or train it again."
        ) from None
    if not isinstance(found, dict):
        raise InputError(f"{path} isn't a JSON object. Download or train it again.")
    return found


def read_tensors(path: Path) -> Any:
    """A `torch.save` file that holds only tensors and plain containers."""
    if not path.is_file():
        raise InputError(f"{path} doesn't exist. Give the artifact's whole folder.")
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except Exception:  # a damaged archive can fail in any way
        raise InputError(
            f"{path} is truncated or damaged, or holds more than tensors. Download or train it again."
        ) from None


def check_shapes(name: Any, tensors: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]) -> None:
    for key, shape in shapes.items():
        tensor = tensors.get(key)
        if not isinstance(tensor, Tensor) or not tensor.is_floating_point() or tensor.shape != shape:
            raise InputError(f"{name} has no {key} of shape {list(shape)}. Download or train it again.")
