"""One user's turns, answered by the clean model and by the edited one, each with its own history."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from interv._util import progress
from interv.data.messages import Message
from interv.data.prompts import Prompt
from interv.engine.session import Engine
from interv.errors import InputError
from interv.interventions.condition import Condition
from interv.interventions.intervention import Intervention
from interv.models.tokens import TooLong
from interv.spec.options import SteerOptions, documented
from interv.workbench.bench import Bench, open_bench
from interv.workbench.steer import STRENGTH

REPLY_TOKENS = 200


class Replies(NamedTuple):
    clean: str
    edited: str


class Chat:
    """`history` has each of the user's turns with its two replies. Clear it to start again."""

    def __init__(self, bench: Bench, steps: int) -> None:
        self.history: list[tuple[str, Replies]] = []
        self.intervention = bench.edited[0].intervention
        self._bench, self._edited, self._steps = bench, bench.edited[0], steps
        self._dose, self._turns = 1.0, count()
        self._read: dict[Any, Any] = {}  # what the model has read of the history

    @property
    def dose(self) -> float:
        """A factor on the intervention, as in `0.5 * edit`. It applies from the next turn on."""
        return self._dose

    @dose.setter
    def dose(self, factor: float) -> None:
        self._edited = replace(self._edited, intervention=factor * self.intervention)
        self._dose = factor
        self._read.clear()

    def say(self, text: str, watch: Callable[[Replies], None] | None = None) -> Replies:
        """Add a turn. On this machine, `watch` is given the replies so far after each token."""
        from interv.engine.evaluate import evaluate
        from interv.tasks.generation import Generation
        from interv.tasks.streamed import Streamed

        if not text.strip():
            raise InputError("The message is empty. Say something.")
        sides = [self._edited.unedited(), self._edited]
        prompts, texts, turn = self._prompts(text, sides), dict.fromkeys(sides, ""), next(self._turns)

        def show(condition: Condition, reply: str) -> None:
            texts[condition] = reply
            if watch:
                watch(Replies(*texts.values()))

        plan, backend = self._bench.plan, self._bench.backend
        fields: dict[str, Any] = vars(plan.task) | {"steps": self._steps}
        task = Generation(**fields) if backend.remote else Streamed(**fields, show=show, histories=self._read)
        for _, found in evaluate(backend, sides, [task], plan.spec.seed, lambda _, c: [(prompts[c], turn)]):
            texts.update(zip(found.conditions, found.rows["text"], strict=True))
        replies = Replies(*texts.values())
        self.history.append((text, replies))
        return replies

    def _prompts(self, text: str, sides: list[Condition]) -> dict[Condition, Prompt]:
        """Each side's conversation. Both lose the same early turns, if either is too long for the model."""
        plan = self._bench.plan
        room = plan.checkpoint.context - self._steps

        def without(first: int) -> dict[Condition, Prompt]:
            found = {}
            for side, condition in enumerate(sides):
                turns = []
                for asked, replies in self.history[first:]:
                    turns += [Message("user", asked), Message("assistant", replies[side])]
                found[condition] = Prompt(text, 1, messages=(*turns, Message("user", text)))
            return found

        def fits(first: int) -> bool:
            try:
                return all(len(plan.encoder.prompt(p, c.asks)) <= room for c, p in without(first).items())
            except TooLong:
                return False

        if not fits(len(self.history)):
            raise InputError(
                f"That message is too long: the model has room for {room:,} tokens before its reply. "
                "Shorten it."
            )
        first = 0
        if not fits(0):
            first = next(n for n in range(len(self.history), 0, -1) if not fits(n - 1))
            progress.say(f"The model's context is full. Early turns that it no longer sees: {first}.")
        return without(first)


@documented
def chat(
    session: Engine, intervention: Intervention | str | Path | None = None, **settings: Unpack[SteerOptions]
) -> Chat:
    """Talk to the edited model beside the clean one. `chat(edit).say("Hello")` gives both replies.

    Give a saved `intervention`, or the settings of one condition, as for `steer`. A reply has up to 200
    tokens or, under a schedule, the length that the edit was made for.
    """
    asked = session.settings(settings)
    given = {**settings, "prompts": ["Hello"]} | ({"chat": True} if intervention is None else {})
    bench = open_bench(session, intervention, given, "steering", [STRENGTH])
    plan, edits = bench.plan, {condition.edits for condition in bench.edited}
    if not plan.checkpoint.tokenizer.chat_template:
        raise InputError(
            f"{plan.checkpoint.id} has no chat template. To continue a text, use `interv steer`."
        )
    if len(edits) > 1 or any(condition.signs for condition in bench.edited) or plan.task.samples > 1:
        raise InputError("A chat has one edit and one reply. Give one method, layer, strength and schedule.")
    scheduled = any(edit.schedule.function for own in edits for edit in own)
    steps = min(REPLY_TOKENS, plan.checkpoint.context // 4)
    if scheduled or "max_new_tokens" in asked:
        steps = plan.spec.max_new_tokens
    return Chat(bench.checked(session, judged=False).ready(), steps)
