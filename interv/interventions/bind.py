"""Preparing an intervention for the user's own code: their nnsight trace, or their plain model."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import nnsight

from interv import methods, traces
from interv._util.process import quiet_libraries
from interv.errors import InputError
from interv.interventions.edit import Edit
from interv.interventions.hooks import Hooks
from interv.interventions.origin import ModelRecord, Origin
from interv.interventions.trace_data import pack_edits
from interv.models.checkpoint import Checkpoint, base_revision, open_checkpoint
from interv.models.layout import find_layout
from interv.models.loaded import loaded_checkpoint, twin, unwrapped
from interv.traces.apply import apply

_checkpoints: WeakKeyDictionary[Any, dict[Any, Checkpoint]] = WeakKeyDictionary()  # by module


@quiet_libraries()
def bind(
    origin: Origin, edits: Sequence[Edit], model: Any, start: int | None, allow_transfer: bool
) -> Callable[..., None]:
    if not getattr(model, "repo_id", None):
        raise InputError("bind needs an nnsight TransformersModel that was loaded from a Hub id or a folder.")
    checkpoint = open_checkpoint(model.repo_id, model.revision, model.peft)
    assert origin.model
    origin.model.check(checkpoint, allow_transfer)
    for edit in edits:
        if edit.template:
            raise InputError("This intervention changes the prompt, which a trace can't. Use interv.steer.")
        if not edit.layers and (checkpoint.layout["softcap"] or checkpoint.layout["scale"] != 1):
            raise InputError(
                f"{checkpoint.id} changes its logits after its last module, where a trace can't edit them. "
                f"Run {edit.method.name} with interv.steer."
            )
    packed, batch = pack_edits(checkpoint, [edits])

    # NDIF has neither interv nor the user's method, so a remote trace must carry their source.
    code = [each for edit in edits for each in (*edit.method.functions.values(), edit.schedule.function)]
    for package in filter(None, {traces, methods, *map(inspect.getmodule, filter(None, code))}):
        nnsight.register(package)

    batch |= {"steps": origin.max_new_tokens, "width": checkpoint.width}
    return partial(apply, model, dict(checkpoint.layout), batch, packed, {}, start=start)


@quiet_libraries()
def on(
    origin: Origin,
    edits: Sequence[Edit],
    model: Any,
    tokenizer: Any,
    prompt_length: int | Sequence[int] | None,
    allow_transfer: bool,
) -> AbstractContextManager[None]:
    for edit in edits:
        if edit.template:
            raise InputError(
                "This intervention puts words in the prompt, which a hook can't. Use interv.steer, or add "
                f"them yourself: {edit.template!r}"
            )
        if edit.method.trace:
            raise InputError(f"{edit.method.name} is nnsight code, which needs a trace. Use bind(model).")
    assert origin.model
    module = unwrapped(model)
    # Finding it takes a second, and a loop may put an edit on for each prompt.
    known, key = _checkpoints.setdefault(module, {}), (origin.model.revision, hasattr(module, "peft_config"))
    if key not in known:
        known[key] = _checkpoint(origin.model, module, tokenizer)
    origin.model.check(known[key], allow_transfer)
    return Hooks(module, known[key], edits, origin.max_new_tokens, prompt_length).installed()


def _checkpoint(fitted_on: ModelRecord, module: Any, tokenizer: Any) -> Checkpoint:
    """That of the files which the module was loaded from, or else that of its weights.

    peft doesn't record where an adapter came from, so only its base is checked.
    """
    with suppress(InputError):
        named = open_checkpoint(module.name_or_path, getattr(module.config, "_commit_hash", None))
        same_kind = hasattr(module, "peft_config") == bool(fitted_on.adapter)
        revision = fitted_on.revision if named.adapter else base_revision(fitted_on.revision)
        if same_kind and named.is_revision(revision):
            return replace(named, revision=fitted_on.revision, layout=find_layout(twin(module), named.id))
    return replace(loaded_checkpoint(module, tokenizer), loaded=None)
