"""An edit as the data that is saved. A file never holds code, so a user's own must be given again."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import BaseModel, NonNegativeInt, model_validator

from interv.artifacts.base import Artifact
from interv.errors import InputError
from interv.interventions.edit import Edit, Ends, Gate
from interv.interventions.origin import Line, without_path
from interv.interventions.schedules import BUILT_IN, Schedule, find_schedule
from interv.methods import REGISTRY, find_method, is_built_in
from interv.methods.base import Fit, Method, Params
from interv.scorers.plain import function_key
from interv.spec.kinds import Number
from interv.store.info import Goal, Placement
from interv.store.keys import same_sketch
from interv.topics import Topic, resolve_topic

Tensors = dict[str, Any]  # named as in "0.shared.weight" and "0.target.v", by the layer's place in the span
Component = Literal["block", "mlp", "attention", "heads"]


class TopicRecord(BaseModel, frozen=True, extra="forbid"):
    name: Line
    forms: tuple[Line, ...]
    words: tuple[Line, ...]
    criterion: str | None = None
    classifier: Line | None = None
    instruction: str | None = None
    opposite: str | None = None
    wordings: tuple[tuple[str, str | None], ...] = ()
    questions: tuple[str, ...] = ()
    needs: Literal["detector", "scorer", "choices"] | None = None  # to tell success
    key: str | None = None  # of that detector or scorer, or "bundled"


class GateRecord(BaseModel, frozen=True, extra="forbid"):
    topic: Line
    layer: NonNegativeInt
    component: Component
    bias: Number
    accuracy: float | None


class EditRecord(BaseModel, frozen=True, extra="forbid"):
    method: Line
    additive: bool
    code: list[float] | None  # a sketch of what a user's own method does; empty where that isn't known
    topic: TopicRecord
    layers: tuple[NonNegativeInt, ...]
    component: Component = "block"
    from_layer: NonNegativeInt | None = None
    goal: Goal
    alpha: Number | None
    strength: Number | None
    sign: Literal[-1, 1] = 1
    schedule: Line
    scale: Number = 1.0
    template: str | None = None
    placement: Placement | None = None
    shown: tuple[tuple[str, str], ...] = ()
    positions: Literal["last", "all", "prompt", "reply"]
    gate: GateRecord | None = None
    keep_error: bool
    artifact: Line | None
    feature: int | None
    ends: tuple[Ends, ...] = ()
    constants: list[Params]  # each layer's shared parameters that aren't tensors

    @model_validator(mode="after")
    def _fitted_at_its_layers(self) -> Self:
        if len(self.constants) != (0 if self.method == "prompting" else max(len(self.layers), 1)):
            raise ValueError("its layers aren't those that it was fitted at.")
        if len(self.ends) not in (0, len(self.layers)):
            raise ValueError("it has ends for other layers than its own.")
        return self


def to_record(edit: Edit, width: int, vocabulary: int) -> tuple[EditRecord, Tensors]:
    from interv.interventions.sketch import operator_sketch

    method, constants = edit.method, []
    tensors: Tensors = {}
    for place, (shared, fit) in enumerate(zip(edit.shared, edit.fits, strict=True)):
        weights, plain = split_shared(method.name, shared)
        tensors |= {f"{place}.shared.{name}": tensor for name, tensor in weights.items()}
        tensors |= {f"{place}.target.{name}": tensor for name, tensor in fit.target.items()}
        constants.append(plain)
    fields = {name: value for name, value in edit.columns.items() if name in EditRecord.model_fields}
    fields |= {name: getattr(edit, name) for name in _AS_THEY_ARE}
    if gate := edit.gate:
        tensors["gate"] = gate.weight
        fields["gate"] = GateRecord(**{name: getattr(gate, name) for name in GateRecord.model_fields})
    fields |= {
        "additive": method.additive,
        "code": None if method.additive or is_built_in(method) else operator_sketch(edit, width, vocabulary),
        "topic": _topic_record(edit.topic),
        "sign": edit.sign,
        "artifact": ", ".join(dict.fromkeys(without_path(each.name) for each in edit.artifacts)) or None,
        "constants": constants,
    }
    return EditRecord(**fields), tensors


def to_edit(
    record: EditRecord, tensors: Tensors, methods: Sequence[Method], width: int, vocabulary: int
) -> Edit:
    from interv.interventions.sketch import operator_sketch

    def named(prefix: str) -> Params:
        return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}

    places = range(len(record.constants))
    edit = Edit(
        _method(record, methods),
        topic=_topic(record.topic),
        artifacts=tuple(Artifact(record.artifact, layer) for layer in record.layers if record.artifact),
        schedule=find_schedule(record.schedule) if record.schedule in BUILT_IN else Schedule(record.schedule),
        shared=tuple(record.constants[place] | named(f"{place}.shared.") for place in places),
        fits=tuple(Fit(named(f"{place}.target."), record.feature, sign=record.sign) for place in places),
        gate=Gate(**dict(record.gate), weight=tensors["gate"]) if record.gate else None,
        **{name: value for name, value in record if name in _AS_THEY_ARE},
    )
    if record.code and not same_sketch(record.code, operator_sketch(edit, width, vocabulary)):
        raise _other_code(record)
    return edit


_AS_THEY_ARE = (
    *("layers", "component", "from_layer", "goal", "alpha", "strength"),
    *("scale", "template", "placement", "shown", "positions", "keep_error", "ends"),
)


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


def _method(record: EditRecord, given: Sequence[Method]) -> Method:
    if record.code is not None:
        if not given:
            raise InputError(
                f"This intervention uses the code of a method called {record.method!r}, and a saved file "
                "never runs code. If you trust that method, name it with --method file.py:Name (method= in "
                "Python)."
            )
        if own := [method for method in given if method.name == record.method]:
            return own[0]
        raise _other_code(record)
    if record.method in REGISTRY and find_method(record.method).additive == record.additive:
        return find_method(record.method)
    if not record.additive:
        raise InputError(f"This intervention's method, {record.method!r}, is unknown. Upgrade interv.")
    return Method(record.method, dosed=record.alpha is not None)


def _other_code(record: EditRecord) -> InputError:
    return InputError(
        f"That isn't the code of {record.method!r} that this intervention was made with. "
        "Use the original, or make the intervention again."
    )


_OF_TOPIC = ("name", "forms", "words", "criterion", "instruction", "opposite", "wordings", "questions")


def _topic_record(topic: Topic) -> TopicRecord:
    needs, key = topic.missing or (None, None)
    if topic.kind == "choices":
        needs = "choices"
    elif function := topic.scorer or topic.detector:
        needs = "scorer" if topic.scorer else "detector"
        key = "bundled" if function is getattr(resolve_topic(topic.name), needs) else function_key(topic)
    model, colon, label = (topic.classifier or "").rpartition(":")
    fields: Mapping[str, Any] = {name: getattr(topic, name) for name in _OF_TOPIC}
    return TopicRecord(**fields, classifier=without_path(model) + colon + label or None, needs=needs, key=key)


def _topic(record: TopicRecord) -> Topic:
    topic = Topic(**{name: getattr(record, name) for name in _OF_TOPIC}, classifier=record.classifier)
    if record.needs and record.key == "bundled":
        return replace(topic, **{record.needs: getattr(resolve_topic(record.name), record.needs)})
    return replace(topic, missing=(record.needs, record.key) if record.needs else None)
