"""From settings to a grid of conditions. Everything is checked here, before any model runs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from interv import methods
from interv.data.pairs import has_pairs, pairs_for
from interv.data.prompts import Prompt, inviting_prompts, read_prompts
from interv.engine import schedules
from interv.engine.conditions import RUNGS, Condition, Placement
from interv.engine.placing import Span, place
from interv.errors import InputError, suggest
from interv.models.checkpoint import Checkpoint
from interv.models.tokens import TooLong, encode, with_prefix
from interv.spec.sweep import Spec
from interv.store.info import Goal, Skip
from interv.topics import TEMPLATES, Topic, resolve_topic

if TYPE_CHECKING:
    from interv.data.pair_rows import Pair

DEFAULT_PROMPTS = 40
MOST_ROWS = 2_000_000


@dataclass(frozen=True)
class Inputs:
    """What a spec refers to, read and checked. This much needs no model."""

    topics: list[Topic]
    prompts: list[Prompt]  # all of them, before `max_prompts`
    openings: bool = False  # they are the bundled sentence openings


@dataclass(eq=False)
class Plan:
    spec: Spec
    checkpoint: Checkpoint
    inputs: Inputs
    placements: list[Placement]
    layers: list[Span]
    skipped: list[Skip] = field(default_factory=list)
    conditions: list[Condition] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _encoded: dict[tuple[str, str], list[int]] = field(default_factory=dict)

    @property
    def topics(self) -> list[Topic]:
        return self.inputs.topics

    @cached_property
    def prompts(self) -> list[Prompt]:
        return self.inputs.prompts[
            : self.spec.max_prompts or (DEFAULT_PROMPTS if self.spec.prompts is None else None)
        ]

    @cached_property
    def bos(self) -> bool:
        return self.spec.bos or any(artifact.bos for p in self.placements for artifact in p.artifacts)

    @cached_property
    def pairs(self) -> dict[str, list[Pair]]:
        return pairs_for([t for t in self.topics if has_pairs(t, self.spec.pairs)], self.spec.pairs)

    @property
    def encoding(self) -> dict[str, Any]:
        """How every text becomes tokens: prompts, pairs and calibration alike."""
        return {
            "bos": self.bos,
            "chat": self.spec.chat,
            "system": self.spec.system,
            "thinking": self.spec.thinking,
        }

    def prompts_for(self, condition: Condition) -> list[Prompt]:
        return (
            inviting_prompts(condition.topic)[: self.spec.max_prompts] if condition.inviting else self.prompts
        )

    def token_ids(self, prompt: Prompt, prefix: str = "") -> list[int]:
        if (prompt.id, prefix) not in self._encoded:
            text: Any = prompt.messages or prompt.text
            text = with_prefix(self.checkpoint, text, prefix) if prefix else text
            self._encoded[prompt.id, prefix] = encode(self.checkpoint, text, **self.encoding)
        return self._encoded[prompt.id, prefix]

    def count_rows(self) -> int:
        return self.spec.samples * sum(
            len(self.prompts_for(c)) * (RUNGS if c.signs else 1) for c in self.conditions
        )

    def skip(self, method: str, reason: str, **where: Any) -> None:
        if (entry := Skip(method=method, reason=reason, **where)) not in self.skipped:
            self.skipped.append(entry)


def read_topics(spec: Spec) -> list[Topic]:
    topics: dict[str, Topic] = {}
    for topic in (resolve_topic(name, spec.concepts) for name in spec.topic):
        topics.setdefault(topic.name, topic)
    for name in spec.feature:
        if resolve_topic(name, spec.concepts).name not in topics:
            raise InputError(f"--feature names {name!r}, which isn't one of the topics: {', '.join(topics)}.")
    return list(topics.values())


def read_inputs(spec: Spec, openings: bool | None = None) -> Inputs:
    """A model that only continues text follows no instruction, so its bundled prompts are openings."""
    for method in spec.method:
        methods.check_name(method)
    for schedule in spec.schedule:
        schedules.check_name(schedule)
    openings = spec.prompts is None and (not spec.chat if openings is None else openings)
    return Inputs(read_topics(spec), read_prompts(spec.prompts, spec.column, openings), openings)


def place_methods(spec: Spec, inputs: Inputs, checkpoint: Checkpoint) -> Plan:
    """A plan with no conditions, which is all that reading a model needs."""
    plan = Plan(spec, checkpoint, inputs, *place(spec, checkpoint))
    if plan.bos and not spec.bos and encode(checkpoint, "a", bos=True) != encode(checkpoint, "a"):
        plan.notes.append("An SAE here was trained with a BOS token, so every method got one (--bos).")
    return plan


def lay_out(plan: Plan, strengths: Sequence[float] = ()) -> Plan:
    """Fill in the grid. Where the spec gives a method no dose, it takes `strengths`, or else a pilot's."""
    spec = plan.spec
    _check_doses(spec, plan.placements)
    edits, rows = [], 0
    for condition in _conditions(plan, spec.strength or strengths):
        edits.append(condition)
        if (rows := rows + len(plan.prompts) * spec.samples * (RUNGS if condition.signs else 1)) > MOST_ROWS:
            raise InputError(
                f"This grid has over {MOST_ROWS:,} rows, which is the limit. Use fewer prompts, samples, "
                "topics, layers or strengths, or split it into several runs."
            )
    invited = dict.fromkeys(condition.topic for condition in edits if condition.inviting)
    plan.conditions = [*map(Condition, plan.topics), *(Condition(t, inviting=True) for t in invited), *edits]
    _check_lengths(plan)
    if spec.shard:
        index, count = spec.shard
        if count > len(plan.conditions):
            raise InputError(
                f"The grid has {len(plan.conditions)} conditions, counting a ladder of doses that a pilot "
                f"finds as one: too few for {count} shards."
            )
        plan.conditions = plan.conditions[index - 1 :: count]
    if spec.pairs is not None or any("pairs" in p.method.needs for p in plan.placements):
        from interv.methods.readings import pair_tokens

        for pairs in plan.pairs.values():
            pair_tokens(plan.checkpoint, pairs, **plan.encoding)
    return plan


def _check_doses(spec: Spec, placements: list[Placement]) -> None:
    known = [*methods.REGISTRY, *(p.method.name for p in placements)]
    for name in spec.alpha if isinstance(spec.alpha, dict) else ():
        if name not in known:
            raise InputError(f"alpha is given for {name!r}, which isn't a method.{suggest(name, known)}")
    dosed = [p.method for p in placements if p.method.dosed and p.method.where != "prompt"]
    if spec.strength and dosed and not any(method.has_strength for method in dosed):
        unit = ", in logits" * (dosed[0].where == "logits")
        raise InputError(f"{dosed[0].name} has no strength. Give --alpha{unit}.")


def _doses(
    spec: Spec, method: methods.Method, topic: Topic, strengths: Sequence[float]
) -> list[dict[str, Any]]:
    def goal(dose: float) -> Goal:
        return spec.goal or ("promote" if (dose >= 0) == (method.goal == "promote") else "suppress")

    if method.where == "prompt":
        own = topic.templates if goal(1) == "promote" else ()
        return [{"template": t, "goal": goal(1)} for t in own or spec.template or TEMPLATES[goal(1)]]
    if not method.dosed:
        return [{"goal": goal(1)}]
    if alphas := spec.alpha.get(method.name, []) if isinstance(spec.alpha, dict) else spec.alpha:
        return [{"alpha": alpha, "goal": goal(alpha)} for alpha in dict.fromkeys(alphas)]
    if strengths and method.has_strength:
        return [{"strength": strength, "goal": goal(strength)} for strength in strengths]
    if (
        spec.goal and spec.goal != method.goal
    ):  # a direction pushes back when negated, and an ablation doesn't
        return [{"signs": (-1, 1), "goal": spec.goal}]
    signs = [1] if spec.goal else sorted({-1 if strength < 0 else 1 for strength in strengths or [1]})
    return [{"signs": (sign,), "goal": goal(sign)} for sign in signs]


def _conditions(plan: Plan, strengths: Sequence[float]) -> Iterator[Condition]:
    spec, given = plan.spec, [schedules.find_schedule(schedule) for schedule in plan.spec.schedule]
    if len({schedule.name for schedule in given}) < len(given):
        raise InputError("Two of the schedules have the same name. Rename one.")
    for placement, topic in itertools.product(plan.placements, plan.topics):
        method = placement.method
        # Where a setting can't matter to a method, its default stands for all.
        positions: Sequence[str] = spec.positions if method.where == "block" else ["last"]
        yield from (Condition(topic, placement, positions=p) for p in positions if method.reconstructs)
        for position, schedule, keep_error, dose in itertools.product(
            positions,
            [schedules.ALWAYS] if method.where == "prompt" else given,
            spec.keep_error if method.reconstructs else [False],
            _doses(spec, method, topic, strengths),
        ):
            suppresses = dose["goal"] == "suppress"
            if schedule.watches and (suppresses or not topic.forms):
                why = "suppression has no hit to wait for" if suppresses else "it has no keywords to watch"
                plan.skip(method.name, f"{schedule.name} doesn't apply: {why}", topic=topic.name)
                continue
            condition = Condition(
                topic, placement, schedule=schedule, positions=position, keep_error=keep_error, **dose
            )
            yield replace(condition, inviting=suppresses and spec.prompts is None)


def _check_lengths(plan: Plan) -> None:
    spec, context = plan.spec, plan.checkpoint.context
    if spec.max_new_tokens >= context:
        raise InputError(f"--max-new-tokens must be under the model's context of {context:,} tokens.")
    source = spec.prompts if isinstance(spec.prompts, Path) else "the bundled prompts"
    for condition in (c for c in plan.conditions if not c.traced):
        for prompt in plan.prompts_for(condition):
            typed = spec.prompts is not None and source is not spec.prompts
            where = f"Prompt {prompt.line}" if typed else f"The prompt on line {prompt.line} of {source}"
            try:
                length = len(plan.token_ids(prompt, condition.prefix))
            except TooLong as error:
                raise InputError(f"{where} is too long. {error}") from None
            if length == 0:
                raise InputError(f"{where} has no tokens. Remove it.")
            if length + spec.max_new_tokens > context:
                template = " with the prompting template" if condition.prefix else ""
                raise InputError(
                    f"{where} is too long: its {length:,} tokens{template} and {spec.max_new_tokens} new "
                    f"ones don't fit the model's context of {context:,}. Shorten it, or lower "
                    "--max-new-tokens."
                )
