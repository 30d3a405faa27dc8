"""A task is some prompts, a request to the model, and a way to read the result."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import polars as pl

from interv.data.prompts import Prompt
from interv.interventions.condition import Condition
from interv.store.schema import MEASURED
from interv.tasks.encoder import Encoder
from interv.tasks.ladder import Choice
from interv.topics import Topic


class Row(NamedTuple):
    """One pass through the model. It serves every condition that has its intervention and prompt."""

    conditions: tuple[Condition, ...]
    prompt: Prompt
    sample: int
    ids: list[int]


class Request(NamedTuple):
    """`trace(model, layout, batch, edits, **more)`, on a batch of these rows."""

    trace: Callable[..., Any]
    rows: Sequence[Row]
    steps: int
    more: Mapping[str, Any] = {}
    temperature: float = 0.0
    scheduled: bool = True  # False leaves each edit on at every step


class Outcome(NamedTuple):
    """One finished batch."""

    rows: pl.DataFrame
    conditions: list[Condition]  # of each row
    directions: pl.DataFrame = pl.DataFrame()  # each condition's mean of x̂′ − x


class Task(Protocol):
    name: str  # what messages call its prompts, and the `measure` of a side effect
    encoder: Encoder
    steps: int  # about how many tokens follow a prompt
    source: Any = None  # the user's file
    samples: int = 1
    copies: int = 1  # how often a request holds each row

    def prompts(self, condition: Condition) -> list[Prompt]: ...

    def request(self, rows: Sequence[Row]) -> Request: ...

    def read(self, rows: Sequence[Row], result: dict[str, Any]) -> Outcome: ...

    def room(self, prompt: Prompt) -> int:
        """The most tokens that follow this prompt."""
        return self.steps

    def key(self, prompt: Prompt) -> str:
        """The `prompt_id` under which a result is stored."""
        return prompt.id


class MainTask(Task, Protocol):
    """The task that a sweep ranks. The others measure side effects."""

    rounds: int = 1  # stored rows for each sample
    judged: bool  # whether it gives texts for a judge
    both_ways: bool  # whether a pilot finds doses of both signs unasked
    listed: list[Prompt]  # all that its files hold, before `max_prompts`
    listed_rows: pl.Expr  # picks the stored rows whose prompts came from those files

    def pilot(self) -> Task:
        """The task on which doses are tried, with prompts that are never scored."""

    def ladder(
        self, condition: Condition, trials: Mapping[int, list[pl.DataFrame]], sizes: Mapping[int, int]
    ) -> tuple[int, Choice]:
        """A sign and its doses, from each sign's rows in the pilot (clean ones first) and lattice's size."""

    def ladder_inputs(self, topic: Topic) -> Any:
        """JSON data on which that choice depends, or None if it depends on a user's code."""

    def following(self, stored: Mapping[tuple[Condition, str, int], list[int]], rounding: float) -> Task:
        """Itself, but taking the stored tokens wherever only rounding could have chosen others."""


def side_effect(task: Task, rows: Sequence[Row], found: Sequence[tuple[Any, ...]]) -> Outcome:
    """`found` has each row's text, value and weight."""
    about = {"model": task.encoder.checkpoint.id, "measure": task.name}
    records = [
        {**condition.columns, **about, "prompt_id": task.key(row.prompt), "prompt": row.prompt.text}
        | dict(zip(("text", "value", "weight"), own, strict=True))
        for row, own in zip(rows, found, strict=True)
        for condition in row.conditions
    ]
    return Outcome(pl.DataFrame(records, schema=MEASURED), [c for row in rows for c in row.conditions])
