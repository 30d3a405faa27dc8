"""The one way to run interventions: in batches, on any task and any back end."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from interv._util import cache
from interv.backends.base import Backend, Call, halving
from interv.data.prompts import Prompt
from interv.interventions.condition import Condition
from interv.interventions.schedules import ALWAYS
from interv.interventions.trace_data import pack_batch, pack_edits
from interv.tasks.base import Outcome, Row, Task
from interv.tasks.rows import tracked_tokens

# Enough interventions share each prompt's cache that its cost vanishes. More would only swell the
# statistics that every batch returns for each.
TOGETHER = 32

Wanted = Callable[[Task, Condition], Sequence[tuple[Prompt, int]]]  # prompts, each with its sample's number


def everything(task: Task, condition: Condition) -> list[tuple[Prompt, int]]:
    return [(prompt, sample) for prompt in task.prompts(condition) for sample in range(task.samples)]


def evaluate(
    backend: Backend,
    conditions: Sequence[Condition],
    tasks: Sequence[Task],
    seed: int,
    wanted: Wanted = everything,
) -> Iterator[tuple[Task, Outcome]]:
    """Each batch of rows as it is finished. The tasks go together, since on NDIF each job waits its turn."""
    calls = chain.from_iterable(_calls(backend, conditions, task, seed, wanted) for task in tasks)
    for call, result in backend.run(calls):
        task, rows = call.tag
        yield task, task.read(rows, result)


def _calls(
    backend: Backend, conditions: Sequence[Condition], task: Task, seed: int, wanted: Wanted
) -> Iterator[Call]:
    """After a restart, the same rows fall in the same calls."""
    first, together = next((c for c in conditions if wanted(task, c)), None), TOGETHER
    if first and not backend.remote:  # with few prompts, it takes more interventions to fill a batch
        samples = wanted(task, first)
        prompt, _ = samples[0]
        size = backend.batch_size(len(task.encoder.prompt(prompt, first.asks)) + task.steps)
        together = max(TOGETHER, size // len(samples))
    for group in _groups(conditions, together):
        rows = []
        for alike in group:
            serving: dict[tuple[Prompt, int], list[Condition]] = defaultdict(list)
            for condition in alike:
                for sample in wanted(task, condition):
                    serving[sample].append(condition)
            for (prompt, number), served in serving.items():
                rows.append(Row(tuple(served), prompt, number, task.encoder.prompt(prompt, alike[0].asks)))
        rows.sort(key=lambda row: (-len(row.ids), row.prompt.id, row.sample))
        start = 0
        while start < len(rows):
            size = max(1, backend.batch_size(len(rows[start].ids) + task.steps) // task.copies)
            yield halving(partial(_call, backend, task, seed), rows[start : start + size])
            start += size


def _groups(conditions: Sequence[Condition], together: int) -> Iterator[list[list[Condition]]]:
    """Interventions to batch together, each as the conditions that share its texts."""
    alike: dict[Any, list[Condition]] = defaultdict(list)
    for condition in conditions:
        alike[condition.edits, condition.inviting].append(condition)
    # Rows that edit their whole prompt can't share its cache, and a user's trace edits its whole batch.
    apart: dict[Any, list[list[Condition]]] = defaultdict(list)
    for (edits, _), own in alike.items():
        traces = tuple(
            (n, e.place, e.schedule, *map(id, e.shared)) for n, e in enumerate(edits) if e.method.trace
        )
        apart[own[0].columns["positions"], bool(own[0].columns["when"]), traces].append(own)
    for cells in apart.values():
        count = math.ceil(len(cells) / together)
        for index in range(count):
            yield cells[index * len(cells) // count : (index + 1) * len(cells) // count]


def _call(backend: Backend, task: Task, seed: int, given: Sequence[Row]) -> Call:
    checkpoint = backend.checkpoint
    trace, rows, steps, more, temperature, scheduled = task.request(given)
    served = [row.conditions for row in rows]
    edits = {own: own[0].edits for own in served}
    if not scheduled:
        edits = {own: tuple(replace(edit, schedule=ALWAYS) for edit in each) for own, each in edits.items()}
    seeds = [int(cache.digest(seed, row.prompt.text, row.sample)[:8], 16) for row in rows]
    ids, tracked = [row.ids for row in rows], tracked_tokens(checkpoint, rows)
    packed, about_edits = pack_edits(checkpoint, [edits[own] for own in served])
    batch = pack_batch(checkpoint, ids, steps, temperature, seeds, served, tracked) | about_edits
    named = [[c.columns for c in own] for own in edits], [(row.prompt.id, row.sample) for row in rows]
    return Call(
        trace,
        {"layout": checkpoint.layout, "batch": batch, "edits": packed, **more, **backend.generation_options},
        key=cache.digest(checkpoint.id, named),
        tokens=sum(len(row.ids) + steps for row in rows),
        logits=len(rows) * steps,
        tag=(task, given),
    )
