"""Hashes that stand for a commit, where a model is a folder or lives in memory."""

from __future__ import annotations

import hashlib
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from interv._util import cache, progress

if TYPE_CHECKING:
    from torch import Tensor

_SETTINGS = {".json", ".jinja", ".model", ".txt"}
_WEIGHTS = {".safetensors", ".bin"}
_SETTLED_SECONDS = 2  # some file systems keep times no finer, so a newer file could change unseen
_SLOW_BYTES = 2**31


def folder_revision(folder: Path) -> str:
    """A hash of all of a model's files. Each is read once after it changes."""
    paths = _files(folder)
    with ThreadPoolExecutor(4) as pool:
        return cache.digest([path.name for path in paths], list(pool.map(_remembered_digest, paths)))


def sampled_revision(folder: Path) -> str:
    """The hash that format 1 recorded, which read only 4 MB of each file of weights."""
    samples = []
    for path in _files(folder):
        if path.suffix in _SETTINGS:
            samples.append(cache.file_digest(path))
            continue
        size = path.stat().st_size
        with path.open("rb") as file:
            for start in range(0, size, max(size // 4096, 1024)):
                file.seek(start)
                samples.append(file.read(1024).hex())
    return cache.digest(samples)


def tensor_digest(tensor: Tensor) -> str:
    import torch

    data = tensor.detach().dequantize() if type(tensor.data) is not torch.Tensor else tensor.data
    raw = data.cpu().contiguous().view(-1).view(torch.uint8).numpy()
    return cache.digest(hashlib.sha256(raw.data).hexdigest(), tensor.shape, tensor.dtype)


def _files(folder: Path) -> list[Path]:
    return [
        path for path in sorted(folder.iterdir()) if path.suffix in _SETTINGS | _WEIGHTS and path.is_file()
    ]


def _remembered_digest(path: Path) -> str:
    stat = path.stat()
    key = cache.digest(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)
    note = cache.folder() / "digests" / key
    with suppress(OSError, ValueError):
        if re.fullmatch("[0-9a-f]{20}", known := note.read_text()):
            return known
    if stat.st_size > _SLOW_BYTES:
        progress.say(f"Hashing {path}, once")
    settled, digest = time.time() - stat.st_ctime > _SETTLED_SECONDS, cache.file_digest(path)
    if settled:
        with suppress(OSError):
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(digest)
    return digest
