"""Where a trace runs: in this process, or as an NDIF job."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from interv.backends.base import Backend
    from interv.spec.model import ModelSettings


def backend_for(
    settings: ModelSettings, *, jobs: Path | None = None, earlier: tuple[str, str] | None = None
) -> Backend:
    remote = settings.remote is not None
    return open_backend(
        settings.model_name,
        remote=remote,
        device=None if remote else settings.device,
        dtype=settings.dtype,
        batch_size=settings.batch_size,
        jobs=jobs,
        earlier=earlier,
    )


def open_backend(
    model: str,
    *,
    remote: bool = False,
    device: str | None = None,
    dtype: str | None = None,
    batch_size: int | None = None,
    jobs: Path | None = None,
    earlier: tuple[str, str] | None = None,
) -> Backend:
    """A backend for a preset, Hub id or folder. No weights load and no job runs until they're needed.

    `jobs` is a folder for the ids of remote jobs. `earlier` is the checkpoint id and revision that
    the run being resumed used, and is kept if the preset still lists it.
    """
    from interv.models.checkpoint import open_checkpoint
    from interv.models.presets import find_preset

    candidates, revision = find_preset(model).checkpoints, None
    if earlier and earlier[0] in candidates:
        candidates, revision = [earlier[0]], earlier[1]
    if remote:
        from interv.backends.ndif import open_ndif

        return open_ndif(model, candidates, revision=revision, batch_size=batch_size, jobs=jobs)
    checkpoint = open_checkpoint(candidates[0], revision)
    from interv.backends.local import LocalBackend

    return LocalBackend(checkpoint, device, dtype, batch_size)
