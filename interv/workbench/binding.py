"""Preparing a saved intervention for a trace that the user writes."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import nnsight

from interv import methods, traces
from interv.engine.conditions import Condition
from interv.engine.packing import pack_edits, pack_watched
from interv.errors import InputError
from interv.models.checkpoint import open_checkpoint
from interv.traces.apply import apply
from interv.workbench.intervention import Intervention


def bind(saved: Intervention, model: Any, start: int | None, allow_transfer: bool) -> Callable[..., None]:
    if not getattr(model, "repo_id", None):
        raise InputError("bind needs an nnsight TransformersModel that was loaded from a Hub id or a folder.")
    checkpoint = open_checkpoint(model.repo_id, model.revision, model.peft)
    saved.check(checkpoint, allow_transfer)
    if not saved.layers and (checkpoint.layout["softcap"] or checkpoint.layout["scale"] != 1):
        raise InputError(
            f"{checkpoint.id} changes its logits after its last module, where a trace can't edit them. "
            f"Run {saved.method} with interv.steer."
        )
    how = {"schedule": saved.as_schedule(), "positions": saved.positions, "keep_error": saved.keep_error}
    condition = Condition(saved.as_topic({}), saved.placement(), saved.goal, **how)  # type: ignore[arg-type]
    edits = pack_edits([0], [condition], [saved.aims()], [saved.alpha])

    # NDIF has neither interv nor the user's method, so a remote trace must carry their source.
    code = [*saved.definition.functions.values(), condition.schedule.function]
    for package in filter(None, {traces, methods, *map(inspect.getmodule, filter(None, code))}):
        nnsight.register(package)

    module = model._module
    embedding = next(name for name, child in module.named_modules() if child is module.get_input_embeddings())
    layout = checkpoint.layout | {"embedding": embedding}
    batch = {
        "steps": saved.max_new_tokens,
        "width": checkpoint.width,
        "watched": pack_watched(checkpoint, [condition]),
    }
    return partial(apply, model, layout, batch, edits, {}, start=start)
