"""A bench's condition as an intervention that can be saved."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from interv.errors import InputError
from interv.methods import is_built_in
from interv.workbench.intervention import Intervention, ModelRecord, TopicRecord, shape, stamp

if TYPE_CHECKING:
    from interv.engine.conditions import Condition
    from interv.methods.base import Params
    from interv.workbench.bench import Bench


def subject(bench: Bench) -> dict[str, Any]:
    """The fields of a saved intervention that say what it is for."""
    return {
        "model": {"revision": bench.plan.checkpoint.revision},
        "topic": {"name": bench.plan.topics[0].name},
    }


def as_intervention(bench: Bench, condition: Condition, **results: Any) -> Intervention:
    from interv.backends.deferred import concrete

    assert condition.placement
    plan, backend, method, topic = bench.plan, bench.backend, condition.placement.method, condition.topic
    checkpoint = plan.checkpoint
    aims = bench.fitted.aims_of(condition)
    columns = bench.fitted.columns(condition)
    built_in = bench.saved.code is None if bench.saved else is_built_in(method)
    parts = [split_shared(method.name, concrete(aim.shared, backend)) for aim in aims]
    fields: dict[str, Any] = {
        name: value for name, value in columns.items() if name in Intervention.model_fields
    }
    fields |= plan.encoding | {
        "model": ModelRecord(
            id=checkpoint.id,
            revision=checkpoint.revision,
            adapter=plan.spec.adapter,
            remote=backend.remote,
            dtype=backend.dtype,
            **shape(checkpoint),
        ),
        "topic": TopicRecord(
            name=topic.name,
            forms=topic.forms,
            words=topic.words,
            detector=(own := topic.detector or topic.scorer) and stamp(own),
            criterion=topic.criterion,
            classifier=topic.classifier,
            graded=topic.scorer is not None,
        ),
        "layers": condition.placement.layers,
        "additive": method.additive,
        "code": None if method.additive or built_in else stamp(method.functions),
        "sign": -1 if sum(aim.fit.sign for aim in aims) < 0 else 1,
        "max_new_tokens": plan.spec.max_new_tokens,
        "shared": [tensors for tensors, _ in parts],
        "constants": [constants for _, constants in parts],
        "target": [aim.fit.target for aim in aims],
    }
    if bench.saved:
        fields |= {name: getattr(bench.saved, name) for name in ("topic", "artifact", "searched")}
    return Intervention(**fields | results, definition=method, own_schedule=condition.schedule)


def split_shared(method: str, shared: Params) -> tuple[Params, Params]:
    """A method's shared parameters as tensors, and as JSON."""
    import torch

    tensors = {name: value for name, value in shared.items() if isinstance(value, torch.Tensor)}
    try:
        return tensors, json.loads(json.dumps({n: v for n, v in shared.items() if n not in tensors}))
    except TypeError as error:
        raise InputError(
            f"The parameters of {method} can't be saved: {error}. Return only tensors, numbers and text "
            "from its load function."
        ) from None
