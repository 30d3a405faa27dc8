"""Where a trace runs: in this process, or as an NDIF job."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from interv.errors import InputError
from interv.spec.model import ModelSettings

if TYPE_CHECKING:
    from interv.backends.base import Backend


def backend_for(
    settings: ModelSettings,
    *,
    loaded: Any = None,
    tokenizer: Any = None,
    jobs: Path | None = None,
    earlier: tuple[str, str] | None = None,
) -> Backend:
    """A backend for a preset, Hub id or folder. No weights load and no job runs until they're needed.

    `loaded` is a transformers, peft or nnsight model to use in place of `settings.model`. Its identity is
    that of its weights now, so ask for a new backend whenever they may have changed.
    `jobs` is a folder for the ids of remote jobs. `earlier` is the checkpoint id and revision that
    the run being resumed used, and is kept if the preset still lists it.
    """
    from interv.models.checkpoint import base_revision, open_checkpoint
    from interv.models.presets import find_preset
    from interv.models.sources import is_folder

    if loaded is not None:
        return _open_loaded(settings, loaded, tokenizer)
    if tokenizer is not None:
        raise InputError("tokenizer= goes with a model that is loaded already. A named one has its own.")
    name = settings.remote or settings.model or settings.adapter or settings.model_name
    candidates, revision = find_preset(name).checkpoints, None
    if earlier and earlier[0] in candidates:
        candidates, revision = [earlier[0]], base_revision(earlier[1])
    if settings.revision and is_folder(candidates[0]):
        raise InputError(f"{candidates[0]} is a folder, which has no revisions. Drop --revision.")
    if settings.remote:
        return _open_remote(settings, candidates, revision, jobs)
    checkpoint = open_checkpoint(candidates[0], settings.revision or revision, settings.adapter)
    from interv.backends.local import LocalBackend

    return LocalBackend(checkpoint, settings.device, settings.dtype, settings.batch_size)


def open_backend(
    model: str,
    *,
    remote: bool = False,
    jobs: Path | None = None,
    earlier: tuple[str, str] | None = None,
    **settings: Any,
) -> Backend:
    """`backend_for`, from a model's name and the rest of its settings."""
    place: dict[str, Any] = {"remote" if remote else "model": model}
    return backend_for(ModelSettings(**place, **settings), jobs=jobs, earlier=earlier)


def _open_loaded(settings: ModelSettings, model: Any, tokenizer: Any) -> Backend:
    from interv.backends.local import LocalBackend
    from interv.models.checkpoint import open_checkpoint
    from interv.models.loaded import loaded_checkpoint

    for name in ("remote", "revision", "adapter"):
        if getattr(settings, name):
            raise InputError(f"A model that is loaded already runs here, as it is. Drop {name}.")
    if getattr(model, "dispatched", True) or model._edits or tokenizer is not None:
        checkpoint = loaded_checkpoint(model, tokenizer)
    else:  # nnsight hasn't read its weights yet, and making it do so would change it
        checkpoint = open_checkpoint(model.repo_id, model.revision, model.peft)
    return LocalBackend(checkpoint, settings.device, settings.dtype, settings.batch_size)


def _open_remote(
    settings: ModelSettings, candidates: list[str], revision: str | None, jobs: Path | None
) -> Backend:
    from interv.backends.ndif import open_ndif
    from interv.models.sources import find_model

    no_adapter = InputError(
        "NDIF can't be made to run one exact adapter. Run it here with --model, or merge it into its base "
        "and have the server host that."
    )
    if settings.adapter:
        raise no_adapter
    # A server runs the revision that it hosts, whichever one the client reads the config of.
    if settings.revision:  # it names a revision of the preset's first checkpoint, as it does here
        candidates, revision = candidates[:1], None
    backend = open_ndif(
        settings.model_name, candidates, revision=revision, batch_size=settings.batch_size, jobs=jobs
    )
    hosted = backend.checkpoint
    if hosted.adapter:
        raise no_adapter
    if settings.revision and find_model(hosted.id, settings.revision, None)[0].revision != hosted.revision:
        raise InputError(
            f"NDIF hosts {hosted.id} at revision {hosted.revision}, not {settings.revision}. "
            "Drop --revision, or run it here with --model."
        )
    return backend
