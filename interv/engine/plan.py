"""From settings to a grid of conditions. Everything is checked here, before any model runs."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import Any

from interv.artifacts.base import Artifact
from interv.data.pairs import has_pairs, pairs_for
from interv.data.prompts import Prompt, inviting_prompts, read_prompts
from interv.errors import InputError, Unavailable, suggest
from interv.methods import CLEAN, PROMPTING, REGISTRY, find_method
from interv.methods.base import Method
from interv.models.checkpoint import Checkpoint
from interv.models.layers import chosen_layers
from interv.models.tokens import encode
from interv.spec.sweep import ARTIFACTS, DEFAULT_METHODS, DEFAULT_PROMPTS, DEFAULT_STRENGTHS, Spec
from interv.topics import Topic, resolve_topic

MOST_ROWS = 2_000_000


@dataclass(frozen=True, eq=False)
class Placement:
    """A method at a layer, with its artifact there if it uses one."""

    method: Method
    layer: int | None
    artifact: Artifact | None = None


@dataclass(frozen=True)
class Condition:
    """One cell of the grid. With a placement but neither α nor strength, it is the no-edit baseline."""

    method: str
    topic: Topic
    placement: Placement | None = None
    alpha: float | None = None
    strength: float | None = None
    schedule: str = "always"
    positions: str = "last"
    keep_error: bool = False
    inviting: bool = False  # it runs on the prompts that invite its topic

    @property
    def edits(self) -> bool:
        return self.alpha is not None or self.strength is not None


@dataclass(frozen=True)
class Inputs:
    """What a spec refers to, read and checked. This much needs no model."""

    topics: list[Topic]
    prompts: list[Prompt]


@dataclass(eq=False)
class Plan:
    spec: Spec
    checkpoint: Checkpoint
    topics: list[Topic]
    prompts: list[Prompt]
    layers: list[int] = field(default_factory=list)
    placements: list[Placement] = field(default_factory=list)
    conditions: list[Condition] = field(default_factory=list)
    pairs: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    bos: bool = False
    skipped: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _encoded: dict[str, list[int]] = field(default_factory=dict)

    def prompts_for(self, condition: Condition) -> list[Prompt]:
        if condition.inviting:
            return inviting_prompts(condition.topic)[: self.spec.max_prompts]
        return self.prompts

    def pairs_of(self, topic: Topic) -> list[tuple[str, str]]:
        if not self.pairs:
            self.pairs = pairs_for([t for t in self.topics if has_pairs(t, self.spec.pairs)], self.spec.pairs)
        return self.pairs.get(topic.name, [])

    def prefix(self, condition: Condition) -> str:
        if condition.method != PROMPTING:
            return ""
        return condition.topic.prompt or self.spec.template.replace("{topic}", condition.topic.name)

    def token_ids(self, text: str) -> list[int]:
        if text not in self._encoded:
            self._encoded[text] = encode(self.checkpoint, text, bos=self.bos, chat=self.spec.chat)
        return self._encoded[text]

    def count_rows(self, conditions: list[Condition]) -> int:
        return self.spec.samples * sum(len(self.prompts_for(condition)) for condition in conditions)

    def skip(self, method: str, reason: str, **where: Any) -> None:
        entry = {"method": method, "topic": None, "layer": None, "strength": None, **where, "reason": reason}
        if entry not in self.skipped:
            self.skipped.append(entry)


def read_inputs(spec: Spec) -> Inputs:
    names = spec.topic if "topic" in spec.model_fields_set or not spec.concepts else list(spec.concepts)
    topics: dict[str, Topic] = {}
    for topic in (resolve_topic(name, spec.concepts) for name in names):
        topics.setdefault(topic.name, topic)
    for name in spec.feature:
        if resolve_topic(name, spec.concepts).name not in topics:
            raise InputError(f"--feature names {name!r}, which isn't one of the topics: {', '.join(topics)}.")
    limit = spec.max_prompts or (None if spec.prompts else DEFAULT_PROMPTS)
    return Inputs(list(topics.values()), read_prompts(spec.prompts)[:limit])


def make_plan(spec: Spec, inputs: Inputs, checkpoint: Checkpoint) -> Plan:
    plan = Plan(spec, checkpoint, inputs.topics, inputs.prompts)
    methods, named = _methods(spec)
    plan.layers = _layers(spec, checkpoint, methods)
    for method in methods:
        _place(plan, method, method.name in named)
    _check_doses(spec, methods)
    _check_size(plan)

    plan.bos = spec.bos or any(p.artifact.bos for p in plan.placements if p.artifact)
    if plan.bos and not spec.bos and encode(checkpoint, "a", bos=True) != encode(checkpoint, "a"):
        plan.notes.append("An SAE here was trained with a BOS token, so every method got one (--bos).")
    plan.conditions = _conditions(plan, PROMPTING in named or "all" in spec.method)
    _check_lengths(plan)
    if spec.pairs or any("pairs" in p.method.needs for p in plan.placements):
        _check_pairs(plan)
    if spec.shard:
        index, count = spec.shard
        if count > len(plan.conditions):
            raise InputError(f"The grid has {len(plan.conditions)} conditions, too few for {count} shards.")
        plan.conditions = plan.conditions[index - 1 :: count]
    return plan


def _methods(spec: Spec) -> tuple[list[Method], set[str]]:
    """The editing methods, and the names of those that the user asked for outright."""
    with_artifact = [method for setting, method in ARTIFACTS.items() if getattr(spec, setting)]
    given: list[Any] = list(spec.method) or [*DEFAULT_METHODS, *with_artifact]
    if "all" in given:
        given = [method for method in given if method != "all"] + with_artifact
    given = list(dict.fromkeys(given + ["vector"] * bool(spec.vector)))
    methods = [find_method(method) for method in given if method != PROMPTING]
    named = {method.name for method in methods}
    if len(named) < len(methods):
        raise InputError("Two of the methods have the same name. Rename one.")
    if "all" in spec.method:
        methods = [find_method(name) for name in REGISTRY if name not in {*named, "vector"}] + methods
    return methods, named | ({PROMPTING} if PROMPTING in given else set())


def _layers(spec: Spec, checkpoint: Checkpoint, methods: list[Method]) -> list[int]:
    if "all" in spec.layer:
        return list(range(checkpoint.layers))
    layers = [layer for layer in spec.layer if isinstance(layer, int)]
    layers = layers or [layer for method in methods if method.layers for layer in method.layers(spec)]
    return chosen_layers(spec.model_name, checkpoint, layers)


def _place(plan: Plan, method: Method, named: bool) -> None:
    if not method.layered:
        plan.placements.append(Placement(method, None))
    elif method.artifacts is None:
        plan.placements += [Placement(method, layer) for layer in plan.layers]
    else:
        try:
            artifacts = method.artifacts(plan.spec, plan.checkpoint, plan.layers)
        except Unavailable as error:
            if named:
                raise
            plan.skip(method.name, str(error))
            return
        plan.placements += [Placement(method, artifact.layer, artifact) for artifact in artifacts]
        for layer in sorted(set(plan.layers) - {artifact.layer for artifact in artifacts}):
            plan.skip(method.name, "it has no artifact for this layer", layer=layer)


def _doses(spec: Spec, method: Method) -> list[dict[str, float]]:
    alphas = spec.alpha.get(method.name, []) if isinstance(spec.alpha, dict) else spec.alpha
    if not alphas and not method.has_strength:
        signs = {-1 if strength < 0 else 1 for strength in spec.strength or [1]}
        alphas = [float(sign * alpha) for sign in sorted(signs) for alpha in (2, 4, 6, 8, 10, 12, 16)]
    if alphas:
        return [{"alpha": alpha} for alpha in dict.fromkeys(alphas)]
    return [{"strength": strength} for strength in spec.strength or DEFAULT_STRENGTHS]


def _check_doses(spec: Spec, methods: list[Method]) -> None:
    known = [*REGISTRY, *(method.name for method in methods)]
    for name in spec.alpha if isinstance(spec.alpha, dict) else ():
        if name not in known:
            raise InputError(f"alpha is given for {name!r}, which isn't a method.{suggest(name, known)}")
    if spec.strength and methods and all(not method.has_strength for method in methods):
        raise InputError(f"{methods[0].name} has no strength. Give --alpha, in logits.")


def _variants(spec: Spec, method: Method) -> list[dict[str, Any]]:
    # Where a setting can't matter to a method, one value of it stands for all.
    keep_error = spec.keep_error if method.reconstructs else [min(spec.keep_error)]
    positions = ["last"] if not method.layered else spec.positions
    return [
        {"schedule": schedule, "positions": position, "keep_error": keep}
        for position, schedule, keep in itertools.product(positions, spec.schedule, keep_error)
    ]


def _check_size(plan: Plan) -> None:
    spec = plan.spec
    cells = sum(len(_doses(spec, p.method)) * len(_variants(spec, p.method)) for p in plan.placements)
    rows = (cells + 1) * len(plan.topics) * len(plan.prompts) * spec.samples
    if rows > MOST_ROWS:
        raise InputError(
            f"This grid has over {rows - 1:,} rows, and the limit is {MOST_ROWS:,}. Use fewer prompts, "
            "samples, topics, layers or strengths, or split it into several runs."
        )


def _conditions(plan: Plan, prompting: bool) -> list[Condition]:
    spec, conditions = plan.spec, []
    for placement in plan.placements:
        method = placement.method
        for topic, positions in itertools.product(plan.topics, spec.positions if method.reconstructs else ()):
            conditions.append(Condition(method.name, topic, placement, positions=positions))
        for variant, topic, dose in itertools.product(
            _variants(spec, method), plan.topics, _doses(spec, method)
        ):
            suppresses = min(dose.values()) < 0
            if variant["schedule"] != "always" and (suppresses or not topic.forms):
                why = "suppression has no hit to wait for" if suppresses else "it has no keywords to watch"
                plan.skip(method.name, f"{variant['schedule']} doesn't apply: {why}", topic=topic.name)
                continue
            inviting = suppresses and spec.prompts is None
            conditions.append(Condition(method.name, topic, placement, **dose, **variant, inviting=inviting))
    invited = dict.fromkeys(condition.topic for condition in conditions if condition.inviting)
    return [
        *(Condition(CLEAN, topic) for topic in plan.topics),
        *(Condition(CLEAN, topic, inviting=True) for topic in invited),
        *(Condition(PROMPTING, topic) for topic in plan.topics if prompting),
        *conditions,
    ]


def _check_lengths(plan: Plan) -> None:
    spec, context = plan.spec, plan.checkpoint.context
    if spec.max_new_tokens >= context:
        raise InputError(f"--max-new-tokens must be under the model's context of {context:,} tokens.")
    for condition in (c for c in plan.conditions if c.placement is None):
        for prompt in plan.prompts_for(condition):
            length = len(plan.token_ids(plan.prefix(condition) + prompt.text))
            where = f"The prompt on line {prompt.line} of {spec.prompts or 'the bundled prompts'}"
            if length == 0:
                raise InputError(f"{where} has no tokens. Remove it.")
            if length + spec.max_new_tokens > context:
                template = " with the prompting template" if plan.prefix(condition) else ""
                raise InputError(
                    f"{where} is too long: its {length:,} tokens{template} and {spec.max_new_tokens} new "
                    f"ones don't fit the model's context of {context:,}. Shorten it, or lower "
                    "--max-new-tokens."
                )


def _check_pairs(plan: Plan) -> None:
    from interv.methods.readings import pair_tokens

    for topic in plan.topics:
        pair_tokens(plan.checkpoint, plan.pairs_of(topic), plan.bos)
