"""Writing a file so that a crash leaves the old one or the new one, never a part."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from interv.errors import RunError

PARTIAL = ".partial"
FORCE = "Nothing was replaced. Choose another place, or add --force (force=True in Python)."


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` when the block succeeds."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def saving(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pl.exceptions.ComputeError) as error:  # polars wraps a full disk in its own error
        raise RunError(
            f"Can't write to {folder}: {getattr(error, 'strerror', None) or error}. Finished batches are "
            "saved. Free some space, and repeat the command to continue."
        ) from None
