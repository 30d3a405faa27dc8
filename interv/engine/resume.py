"""What a folder's stored rows mean for a new sweep: which it refuses, sets aside and uses again."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Any

import polars as pl

from interv._util import progress
from interv.engine import replay
from interv.engine.dose import dose
from interv.engine.plan import Plan
from interv.errors import InputError
from interv.interventions.condition import Condition
from interv.methods.readings import Readings
from interv.store.info import LADDER_COLUMNS, Ladder
from interv.store.keys import Sketches, first_difference
from interv.store.schema import CONDITION, Stored, condition_key
from interv.store.writer import Store
from interv.tasks.rows import has_direction

Done = dict[tuple[str, Condition], set[tuple[str, int]]]  # by task and condition: prompts' keys and samples
_SERIES = pl.coalesce("intervention", "method")


def check_same(store: Store, identity: dict[str, Any]) -> None:
    if setting := first_difference(store.info.identity, identity):
        raise InputError(
            f"{store.folder} was made with another {setting}, so its rows can't be mixed with these. "
            "Use the same setting, or another --out."
        )


def check_plan(store: Store, plan: Plan, identity: dict[str, Any]) -> None:
    stored = store.read().generations
    if plan.checkpoint.is_revision(store.info.identity["model revision"]):
        store.info.identity["model revision"] = plan.checkpoint.revision  # format 1 hashed folders otherwise
    check_same(store, identity)
    old = dict(stored.filter(plan.task.listed_rows).select("prompt_id", "prompt").unique().rows())
    gone = old.keys() - {prompt.id for prompt in plan.task.listed}
    if gone and any(key not in old for key in plan.scored_prompts):
        raise InputError(
            f"{store.folder} was made with other prompts, such as {old[min(gone)][:60]!r}. "
            "Keep all of them among the --prompts, or use another --out."
        )
    watched = set(stored.filter(pl.col("schedule") != "always")["topic"].unique())
    for topic in plan.topics:
        if topic.name in watched and set(topic.forms) != set(store.info.topics[topic.name].forms):
            raise InputError(
                f"{store.folder} has rows whose schedule watched other keywords for {topic.name!r}, so they "
                "can't be scored again with these. Use the same keywords, or another --out."
            )


def dose_without_stale_rows(store: Store, fitted: Plan, sketches: Sketches, readings: Readings) -> Plan:
    """`dose`, once every stored row that this sweep wouldn't give has been set aside."""
    _set_aside_removed_prompts(store, fitted)
    refitted = replay.changed_fits(store.info.sketches, sketches, readings.backend.dtype)
    _set_aside_series(store, {(method, "always") for method in refitted})
    plan = dose(fitted, readings, _ladders_with_rows(store))
    if changed := replay.changed_series(plan, readings, store.read()):
        _set_aside_series(store, changed)
        plan = dose(fitted, readings, _ladders_with_rows(store))
    _set_aside_old_rungs(store, plan)
    return plan


def _ladders_with_rows(store: Store) -> list[Ladder]:
    """Only its rows can show that a ladder was found with today's code."""
    cells = set(store.read().generations.select(LADDER_COLUMNS).unique().rows())
    return [ladder for ladder in store.info.ladders if ladder.cell in cells]


def _set_aside_series(store: Store, changed: set[tuple[str, str]]) -> None:
    """A few rows stand for all of their method's. If the clean model's have changed, so has every other."""
    everything = ("clean", "always") in changed

    def stale(method: str, schedule: str = "always") -> bool:
        return everything or bool({(method, "always"), (method, schedule)} & changed)

    if not changed:
        return
    series = [
        each for each in store.read().generations.select(_SERIES, "schedule").unique().rows() if stale(*each)
    ]
    if series:
        rows = pl.any_horizontal((m == _SERIES) & (pl.col("schedule") == s) for m, s in series)
        what = "The model" if everything else ", ".join(sorted({method for method, _ in series}))
        place = store.set_aside(rows, rows)
        progress.say(f"{what} now gives other rows, so they are made again. The old ones are in {place}.")
    info = store.info
    store.record(
        fits=[fit for fit in info.fits if not stale(fit.method)],
        ladders=[ladder for ladder in info.ladders if not stale(ladder.method, ladder.schedule)],
        skipped=[skip for skip in info.skipped if not stale(skip.method)],
        sketches={method: own for method, own in info.sketches.items() if not stale(method)},
    )


def _set_aside_old_rungs(store: Store, plan: Plan) -> None:
    """The doses that a ladder had before its pilot ran again, unless they are still wanted."""
    new, dropped = {ladder.cell: ladder for ladder in plan.ladders}, []
    for old in store.info.ladders:
        if doses := [dose for dose in old.doses if dose not in new.get(old.cell, old).doses]:
            same = [pl.col(name).eq_missing(getattr(old, name)) for name in LADDER_COLUMNS]
            dropped.append(
                pl.all_horizontal(*same, pl.col(old.dose).is_in(doses), pl.col("intervention").is_null())
            )
    rows = pl.any_horizontal(False, *dropped).fill_null(False)
    if not store.read().generations.filter(rows).is_empty():
        progress.say(f"The pilot chose other doses. The old ones' rows are in {store.set_aside(rows, rows)}.")


def _set_aside_removed_prompts(store: Store, plan: Plan) -> None:
    gone = plan.task.listed_rows & ~pl.col("prompt_id").is_in([prompt.id for prompt in plan.task.listed])
    if count := store.read().generations.filter(gone)["prompt_id"].n_unique():
        place = store.set_aside(gone, pl.lit(False))
        progress.say(
            f"Prompts that are no longer among the --prompts: {count:,}. Their rows are now in {place}."
        )
        note = "Prompts were removed from this run. Only the cosines between directions still include them."
        prompts = sorted(store.read().generations.filter(~pl.col("inviting"))["prompt_id"].unique())
        settings = store.info.settings | {"max_prompts": len(prompts)}
        store.record(prompts=prompts, settings=settings, notes=[*store.info.notes, note])


def stored_work(stored: Stored, plan: Plan) -> tuple[Plan, Done, int]:
    """The plan at its stored α, its rows that are stored, and the count of stored rows that lie outside it.

    Another machine may solve a slightly different α, which would split a condition in two.
    """
    cells = stored.generations.group_by(*CONDITION, "inviting").agg("prompt_id", "sample")
    found = {(condition_key(cell), cell["inviting"]): cell for cell in cells.iter_rows(named=True)}
    directed = set(map(condition_key, stored.directions.drop("direction").iter_rows(named=True)))
    measured = stored.measured.group_by(*CONDITION, "measure").agg("prompt_id").iter_rows(named=True)
    side_effects = {(cell["measure"], condition_key(cell)): cell["prompt_id"] for cell in measured}

    conditions, others = [], len(stored.generations)
    done: Done = defaultdict(set)
    for condition in plan.conditions:
        key = condition_key(condition.columns)
        if cell := found.get((key, condition.inviting)):
            if cell["alpha"] != condition.columns["alpha"]:
                first, *rest = condition.edits
                condition = condition.with_edits([replace(first, alpha=cell["alpha"]), *rest])
            ids = {prompt.id: prompt.id for prompt in plan.task.prompts(condition)}  # one copy of each string
            samples = zip(cell["prompt_id"], cell["sample"], strict=True)
            rows = {(ids[prompt], n) for prompt, n in samples if prompt in ids and n < plan.task.samples}
            others -= len(rows) * plan.task.rounds
            if key in directed or not has_direction(condition):  # or its rows are made again, to find it
                done[plan.task.name, condition] = rows
        for task in plan.side_effects:
            done[task.name, condition] = {(prompt, 0) for prompt in side_effects.get((task.name, key), ())}
        conditions.append(condition)
    return plan.keeping(conditions), done, others
