"""From settings to a grid of conditions. Everything is checked here, before any model runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from interv._util import cache
from interv.data.examples import Examples, Unpaired, are_requests
from interv.data.messages import Message
from interv.data.pairs import has_pairs
from interv.data.prompts import pilot_prompts
from interv.engine import grid, prompting, trained
from interv.engine.inputs import Inputs
from interv.engine.layers import Span, place
from interv.errors import InputError
from interv.interventions.condition import CLEAN, Condition
from interv.interventions.edit import Edit, Gate
from interv.methods import DEFAULTS, DEFAULTS_FOR_INSTRUCTIONS, find_method
from interv.metrics.answers import reply_tokens
from interv.models.checkpoint import Checkpoint
from interv.models.tokens import TooLong, encode
from interv.spec.sweep import Spec
from interv.store.info import Ladder, Skip
from interv.tasks.encoder import Encoder
from interv.tasks.ladder import PROMPTS, RUNGS
from interv.topics import Topic

if TYPE_CHECKING:
    from interv.tasks.base import MainTask, Task

DEFAULT_PROMPTS = 40
MOST_ROWS = 2_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    spec: Spec
    inputs: Inputs
    encoder: Encoder
    task: MainTask
    side_effects: list[Task]
    placed: list[Edit] = field(default_factory=list)  # each method at each of its spans, with no topic yet
    layers: list[Span] = field(default_factory=list)
    conditions: list[Condition] = field(default_factory=list)
    skipped: list[Skip] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    ladders: list[Ladder] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<Plan: {self.checkpoint.id}, {len(self.conditions):,} conditions, {self.rows:,} rows>"

    def __str__(self) -> str:
        methods = dict.fromkeys(condition.series for condition in self.conditions)
        lines = [
            f"Model: {self.checkpoint.id}",
            f"Methods: {', '.join(methods)}",
            f"Topics: {', '.join(topic.name for topic in self.topics)}",
            f"Prompts: {len(self.scored_prompts):,}",
            f"Rows: {self.rows:,}",
        ]
        left_out = dict.fromkeys(f"Left out: {skip.method} ({skip.reason})" for skip in self.skipped)
        return "\n".join([*lines, *left_out, *self.notes])

    @property
    def checkpoint(self) -> Checkpoint:
        return self.encoder.checkpoint

    @property
    def topics(self) -> list[Topic]:
        return self.inputs.topics

    @property
    def pairs(self) -> dict[str, Examples]:
        return self.inputs.pairs

    @property
    def scored_prompts(self) -> list[str]:
        """The ids of all that it scores, but for those that invite a topic."""
        return sorted({p.id for topic in self.topics for p in self.task.prompts(Condition(CLEAN, topic))})

    @property
    def rows(self) -> int:
        return sum(map(self.rows_of, self.conditions))

    def rows_of(self, condition: Condition) -> int:
        doses = RUNGS if condition.signs else 1
        return doses * len(self.task.prompts(condition)) * self.task.samples * self.task.rounds

    def keeping(self, conditions: list[Condition], skipped: Sequence[Skip] = ()) -> Plan:
        return replace(self, conditions=conditions, skipped=list(dict.fromkeys([*self.skipped, *skipped])))


def place_methods(spec: Spec, inputs: Inputs, checkpoint: Checkpoint) -> Plan:
    """A plan with no conditions, which is all that reading a model needs."""
    default = DEFAULTS if len(inputs.sampled) < len(inputs.topics) else DEFAULTS_FOR_INSTRUCTIONS
    placed, layers, skipped = place(spec, checkpoint, () if spec.intervention else default)
    bos = spec.bos or any(artifact.bos for edit in placed for artifact in edit.artifacts)
    plan = replace(empty_plan(spec, inputs, checkpoint, bos), placed=placed, layers=layers, skipped=skipped)
    if bos and not spec.bos and encode(checkpoint, "a", bos=True) != encode(checkpoint, "a"):
        return replace(
            plan, notes=["An SAE here was trained with a BOS token, so every method got one (--bos)."]
        )
    return plan


def empty_plan(spec: Spec, inputs: Inputs, checkpoint: Checkpoint, bos: bool) -> Plan:
    """This is the one place that chooses the tasks."""
    from interv.tasks import accuracy, choices, conversation, generation, kl

    encoder = Encoder(
        checkpoint, {"bos": bos, "chat": spec.chat, "system": spec.system, "thinking": spec.thinking}
    )
    steps, most = spec.max_new_tokens, spec.max_prompts
    divergence = kl.Divergence(encoder, inputs.unrelated, min(steps, kl.STEPS), spec.unrelated)
    answers = accuracy.Accuracy(
        encoder, inputs.questions, reply_tokens(spec.questions is not None, steps), spec.questions
    )
    side_effects: list[Task] = [divergence, answers] if inputs.unrelated else []
    trying = pilot_prompts("openings")
    if spec.chat or any(prompt.messages for prompt in inputs.prompts):
        trying = [replace(p, messages=(Message("user", p.text),)) for p in pilot_prompts("chat")]
    if inputs.items:
        pilot = replace(divergence, texts=trying[:PROMPTS])
        items = choices.Choices(encoder, inputs.items, most, pilot, spec.kl_budget, spec.choices)
        return Plan(spec, inputs, encoder, items, side_effects)
    if steps >= checkpoint.context:
        raise InputError(
            f"--max-new-tokens must be under the model's context of {checkpoint.context:,} tokens."
        )
    usual = DEFAULT_PROMPTS if spec.prompts is None else None
    texts = generation.Generation(
        encoder,
        inputs.prompts,
        trying,
        most or usual,
        most,
        steps,
        spec.temperature,
        spec.samples,
        spec.prompts,
    )
    if spec.follow_up:
        texts = conversation.Conversation.after(texts, spec.follow_up)
    return Plan(spec, inputs, encoder, texts, side_effects)


def lay_out(plan: Plan, strengths: Sequence[float] = (), given: Sequence[Condition | Skip] = ()) -> Plan:
    """Fill in the grid, beside any `given` conditions. `strengths` are for a method with no dose."""
    spec, edited, skipped, rows = plan.spec, [], [], 0
    asking = partial(prompting.doses, spec, plan.inputs, plan.checkpoint)
    how = plan.task.both_ways, partial(_obstacle, plan), partial(_gate, plan), asking
    cells = chain(given, grid.cells(spec, plan.placed, plan.topics, strengths, *how))
    for cell in prompting.beside_edits(cells, asking) if spec.with_prompt else cells:
        if isinstance(cell, Skip):
            skipped.append(cell)
            continue
        edited.append(cell)
        if (rows := rows + plan.rows_of(cell)) > MOST_ROWS:
            raise InputError(
                f"This grid has over {MOST_ROWS:,} rows, which is the limit. Use fewer prompts, samples, "
                "topics, layers or strengths, or split it into several runs."
            )
    invited = dict.fromkeys(condition.topic for condition in edited if condition.inviting)
    clean = [Condition(CLEAN, topic) for topic in plan.topics] + [Condition(CLEAN, t, True) for t in invited]
    plan = plan.keeping([*clean, *edited], skipped)
    _check_named(plan)
    check_lengths(plan)
    if spec.examples is not None or any("pairs" in edit.needs for edit in plan.placed):
        _check_pairs(plan)
    if not spec.shard:
        return plan
    index, count = spec.shard
    if count > len(plan.conditions):
        raise InputError(
            f"The grid has {len(plan.conditions)} conditions, counting a ladder of doses that a pilot "
            f"finds as one: too few for {count} shards."
        )
    return plan.keeping(plan.conditions[index - 1 :: count])


def _obstacle(plan: Plan, edit: Edit) -> str | None:
    """Why a method can't run on a topic, as far as that is known before it is fitted."""
    spec, topic = plan.spec, edit.topic
    if "tokens" in edit.needs and not topic.words:
        return f"not applicable: no set of tokens expresses {topic.name}"
    if "instruction" in edit.needs and not (topic.instruction and spec.chat):
        return f"not applicable: it needs a chat model's instruction for {topic.name}. Use --instruction"
    if "pairs" in edit.needs and topic not in plan.inputs.sampled and not has_pairs(topic, spec.examples):
        if topic.wordings:
            return f"not applicable: {topic.name} has no pairs. With --chat, a chat model writes its own"
        return f"not applicable: {topic.name} has no pairs, and no keywords to build them from"
    if "paired" in edit.needs and isinstance(plan.pairs.get(topic.name), Unpaired):
        return f"not applicable: it needs true pairs, and the examples of {topic.name} are unpaired"
    on_replies = "pairs" in edit.needs and edit.needs & {"gradients", "instruction"}
    if on_replies and are_requests(plan.pairs.get(topic.name, [])):
        return f"not applicable: it is trained on replies, and the examples of {topic.name} are requests"
    if spec.when and edit.method.trace:
        return "--when can't apply: a trace decides for itself what to edit"
    if "gradients" in edit.needs and spec.remote:
        key = trained.key(edit, plan.inputs, plan.encoder, spec)
        if key is None or topic in plan.inputs.sampled:
            return "it can't be trained on NDIF, which gives no gradients. Run it here, with --model"
        if not cache.has(key):
            return (
                "it can't be trained on NDIF, which gives no gradients. Run it once on this machine, with "
                f"--model {plan.checkpoint.id} and the same layers, pairs and seed, to put it in the cache"
            )
    return None


def _gate(plan: Plan, edit: Edit) -> Gate | None:
    """It reads the first site that is edited, before the edit, or else the sweep's first layer."""
    if not plan.spec.when or not edit.traced:
        return None
    return Gate(plan.inputs.gate[0].name, min(edit.layers or plan.layers[0]), edit.component)


def _check_named(plan: Plan) -> None:
    """A sweep without a method that was asked for by name would answer another question."""
    running = {condition.method for condition in plan.conditions if condition.goal}
    for name in (find_method(given).name for given in plan.spec.method if given != "all"):
        reasons = [skip.reason for skip in plan.skipped if skip.method == name]
        if name == "prompting" and running:  # a baseline with no words to say is only left out
            continue
        if name not in running and reasons and "all" not in plan.spec.method:
            reason = reasons[0].removeprefix("not applicable: ").rstrip(".")
            raise InputError(f"{name} can't run: {reason}. Change that, or leave it out of --method.")


def _check_pairs(plan: Plan) -> None:
    from interv.methods.readings import pair_tokens

    for pairs in plan.pairs.values():
        pair_tokens(plan.checkpoint, pairs, plan.spec.pooling, **plan.encoder.for_fits)


def check_lengths(plan: Plan) -> None:
    context = plan.checkpoint.context
    kinds = {(c.topic.name, c.inviting, c.asks): c for c in plan.conditions}.values()
    for task in (plan.task, *plan.side_effects):
        file = task.source if isinstance(task.source, Path) else f"the {task.name}"
        for condition, prompt in ((c, prompt) for c in kinds for prompt in task.prompts(c)):
            where = f"The prompt on line {prompt.line} of {file}"
            try:
                length, room = len(plan.encoder.prompt(prompt, condition.asks)), task.room(prompt)
            except TooLong as error:
                raise InputError(f"{where} is too long. {error}") from None
            if length == 0:
                raise InputError(f"{where} has no tokens. Remove it.")
            if length + room > context:
                template = " with the prompting template" if condition.asks else ""
                raise InputError(
                    f"{where} is too long: its {length:,} tokens{template} and {room} new ones don't fit "
                    f"the model's context of {context:,}. Shorten it, or lower --max-new-tokens."
                )
