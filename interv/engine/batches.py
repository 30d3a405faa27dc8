"""Cutting the rows still to be generated into batches, and packing a batch for the trace."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from interv._util import cache
from interv.backends.base import Call, halving
from interv.data.prompts import Prompt
from interv.engine.conditions import Condition
from interv.engine.fitting import Fitted
from interv.engine.packing import pack_batch, pack_edits
from interv.engine.schedules import ALWAYS

if TYPE_CHECKING:
    from interv.traces.types import Edit

# Enough conditions share each prompt's cache that its cost vanishes. More would only swell the
# per-condition statistics that every batch returns.
CONDITIONS_TOGETHER = 32

Wanted = Callable[[Condition], Iterable[tuple[Prompt, int]]]  # a condition's prompts, each with its sample


class Row(NamedTuple):
    """One generation. A baseline's text is the same for every topic, so it serves several conditions."""

    conditions: tuple[Condition, ...]
    prompt: Prompt
    sample: int
    ids: list[int]


def calls(
    fitted: Fitted,
    conditions: list[Condition],
    wanted: Wanted,
    make: Callable[[Sequence[Row]], Call],
    steps: int,
    copies: int = 1,
) -> Iterator[Call]:
    """`make` packs rows, each `copies` times. After a restart, the same rows fall in the same calls."""
    plan = fitted.plan
    for group in _groups(conditions):
        rows = []
        for alike in group:
            serving: dict[tuple[Prompt, int], list[Condition]] = defaultdict(list)
            for condition in alike:
                for key in wanted(condition):
                    serving[key].append(condition)
            rows += [Row(tuple(c), p, n, plan.token_ids(p, alike[0].prefix)) for (p, n), c in serving.items()]
        rows.sort(key=lambda row: (-len(row.ids), row.prompt.id, row.sample))
        start = 0
        while start < len(rows):
            size = max(1, fitted.readings.backend.batch_size(len(rows[start].ids) + steps) // copies)
            yield halving(make, rows[start : start + size])
            start += size


def edited_call(
    fitted: Fitted,
    rows: Sequence[Row],
    trace: Callable[..., Any],
    steps: int,
    read: Callable[[Any], Any],
    temperature: float = 0.0,
    scheduled: bool = True,
    **more: Any,
) -> Call:
    """`trace` on rows under their conditions. The call's tag is `read`, which takes its result."""
    seed, checkpoint = fitted.plan.spec.seed, fitted.plan.checkpoint
    seeds = [int(cache.digest(seed, row.prompt.text, row.sample)[:8], 16) for row in rows]
    served = [row.conditions if scheduled else (replace(row.conditions[0], schedule=ALWAYS),) for row in rows]
    batch = pack_batch(checkpoint, [row.ids for row in rows], steps, temperature, seeds, served)
    alike: dict[Any, list[int]] = defaultdict(list)
    for index, (condition, *_) in enumerate(served):
        if condition.traced:
            alike[condition.placement, condition.schedule].append(index)
    edits: list[Edit] = []
    for indices in alike.values():
        own, alphas = [served[i][0] for i in indices], [fitted.alpha(rows[i].conditions[0]) for i in indices]
        edits += pack_edits(indices, own, list(map(fitted.aims_of, own)), alphas)
    columns = {c: fitted.columns(c) for c in dict.fromkeys(c for row in rows for c in row.conditions)}
    named = [([columns[c] for c in row.conditions], row.prompt.id, row.sample) for row in rows]
    return Call(
        trace,
        {
            "layout": checkpoint.layout,
            "batch": batch,
            "edits": edits,
            **more,
            **fitted.readings.backend.generation_options,
        },
        key=cache.digest(trace.__name__, checkpoint.id, seed, batch["prompts"], steps, temperature, named),
        tokens=sum(len(row.ids) + steps for row in rows),
        tag=read,
    )


def run(fitted: Fitted, *streams: Iterable[Call]) -> Iterator[Any]:
    """What each call's reader makes of its result. They go together: on NDIF each job waits its turn."""
    return (call.tag(result) for call, result in fitted.readings.backend.run(chain(*streams)))


def _groups(conditions: list[Condition]) -> Iterator[list[list[Condition]]]:
    """Conditions to batch together. Each list in a group is generated once."""
    alike: dict[Any, list[Condition]] = defaultdict(list)
    for c in conditions:
        alike[c if c.goal or c.inviting else (c.placement, c.positions)].append(c)
    # Rows that edit their whole prompt can't share its cache, and a user's trace edits its whole batch.
    apart: dict[Any, list[list[Condition]]] = defaultdict(list)
    for cell in alike.values():
        c = cell[0]
        apart[
            c.positions, (c.placement, c.schedule) if c.placement and c.placement.method.trace else None
        ].append(cell)
    for cells in apart.values():
        count = math.ceil(len(cells) / CONDITIONS_TOGETHER)
        for index in range(count):
            yield cells[index * len(cells) // count : (index + 1) * len(cells) // count]
