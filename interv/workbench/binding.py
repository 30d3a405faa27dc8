"""Preparing a saved intervention for a trace that the user writes."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import nnsight

from interv import methods, traces
from interv.backends.local import LocalBackend
from interv.data.prompts import Prompt
from interv.engine.batches import Batcher
from interv.engine.plan import Inputs
from interv.errors import InputError
from interv.models.checkpoint import open_checkpoint
from interv.traces.apply import apply
from interv.workbench.bench import TYPED, new_bench, saved_spec
from interv.workbench.intervention import Intervention


def bind(saved: Intervention, model: Any, allow_transfer: bool) -> Callable[[int], None]:
    if not getattr(model, "repo_id", None):
        raise InputError("bind needs an nnsight TransformersModel that was loaded from a Hub id or a folder.")
    checkpoint = open_checkpoint(model.repo_id, model.revision)
    if saved.layer is None and checkpoint.layout["softcap"]:
        raise InputError(
            f"{checkpoint.id} caps its logits after its last module, where a trace can't edit them. "
            f"Run {saved.method} with interv.steer."
        )
    settings = {
        "model": checkpoint.id,
        "allow_transfer": allow_transfer,
        "prompts": TYPED,
        "chat": False,
    }
    # The engine packs one row exactly as a sweep would. This backend never loads its weights.
    backend = LocalBackend(checkpoint, "cpu", None, batch_size=1)
    inputs = Inputs([saved.as_topic({})], [Prompt("a", 1)])
    bench = new_bench(saved_spec(saved, settings), inputs, backend, saved)
    packed = next(Batcher(bench.plan, bench.fitted, backend).calls(bench.edits(), {})).args

    # NDIF has neither interv nor the user's method, so a remote trace must carry their source.
    for package in filter(None, {traces, methods, *map(inspect.getmodule, saved.functions.values())}):
        nnsight.register(package)

    module = model._module
    embedding = next(name for name, child in module.named_modules() if child is module.get_input_embeddings())
    layout = checkpoint.layout | {"embedding": embedding}
    return partial(apply, model, layout, packed["batch"], packed["edits"][0], {})
