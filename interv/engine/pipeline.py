"""A sweep from end to end: spec, plan, fit, trace, store, score, report."""

from __future__ import annotations

from pathlib import Path
from typing import Unpack

import polars as pl

from interv._util import progress
from interv.data.prompts import Prompt
from interv.engine import record, scoring
from interv.engine.conditions import Condition
from interv.engine.options import SweepOptions, documented
from interv.engine.plan import Plan, lay_out, place_methods, read_inputs
from interv.engine.session import Engine, readings_for
from interv.run import Run, load
from interv.spec.command import command
from interv.spec.sweep import Spec, make_spec
from interv.store import reading
from interv.store.identity import first_difference, merge_info
from interv.store.writing import JOBS, Store, open_store

_OUTPUTS = (reading.ROWS, reading.MEAN_DIRECTIONS, "summary.csv", "report.html")


@documented
def sweep(session: Engine, spec: str | Path | Spec | None = None, /, **settings: Unpack[SweepOptions]) -> Run:
    """Run a sweep, or whatever part of it isn't in its folder yet.

    `spec` is a TOML file, and the settings override it. Both use the flags' names, such as
    `sweep(model="gpt2", topic=["snow", "chess"], strength=[0.2, 0.4], max_prompts=50)`.
    """
    given = make_spec(spec, **session.settings(settings))
    folder = given.out or record.default_folder(given)
    fingerprint = None if session.holds_loaded_model else record.fingerprint(given)
    with open_store(folder) as store:
        finished = fingerprint and store.earlier and fingerprint == store.earlier.finished
        if finished and all((folder / name).exists() for name in _OUTPUTS):
            progress.say(f"Nothing to compute: {folder} already holds this sweep.")
            return load(folder)

        _generate(session, store, given, command(given, spec, session.holds_loaded_model))
        if session.single_call:
            session.close_model()  # a local judge may need its memory
        if judge := session.judge(given, folder / JOBS):
            scoring.judge_rows(store, judge)
        run = scoring.publish(store)
        failures = run.generations.filter(pl.col("judge").is_not_null() & pl.col("coherence").is_null())
        store.record(finished=fingerprint if failures.is_empty() else None)
        return run


@documented
def plan_sweep(
    session: Engine, spec: str | Path | Spec | None = None, /, **settings: Unpack[SweepOptions]
) -> Plan:
    """Check a sweep and lay out its grid, with no model weights, no job and no folder."""
    given = make_spec(spec, **session.settings(settings))
    return lay_out(place_methods(given, read_inputs(given), session.backend(given, dry=True).checkpoint))


def _generate(session: Engine, store: Store, spec: Spec, typed: str) -> None:
    earlier, resumed = store.earlier, store.has_rows
    # A run keeps the defaults that it began with.
    began = earlier.identity if earlier and resumed else {}
    if spec.lens_cutoff is None and began.get("lens_cutoff") == "paper":
        spec = make_spec(spec, lens_cutoff="paper")
    inputs = read_inputs(spec, began.get("openings"))
    backend = session.backend(
        spec, store.folder / JOBS, earlier and (earlier.model.id, earlier.model.revision)
    )
    plan = lay_out(place_methods(spec, inputs, backend.checkpoint))

    from interv.engine import resuming
    from interv.engine.fitting import fit_methods
    from interv.engine.generation import generate_rows
    from interv.engine.pilot import find_doses

    if resumed:
        resuming.check_plan(store, plan)
    # A judge that fails its check should stop the sweep now, not after a night of generating.
    session.judge(spec, store.folder / JOBS)
    if session.single_call:
        session.close_judge()  # the model may need its memory
    info = record.run_info(plan, typed, backend.dtype)
    if resumed:
        resuming.check_same(store, info.identity)
    else:  # so that a restart keeps the checkpoint, and any doses that were found for the same settings
        same = earlier and not first_difference(earlier.identity, info.identity)
        store.record(merge_info(earlier, info) if earlier and same else info)

    fitted = fit_methods(plan, readings_for(plan, backend))
    signatures = resuming.signatures(fitted)
    resuming.check_same(store, record.identity(plan))  # a user's method may have read pairs
    resuming.set_aside_stale(store, plan, signatures)
    ladders = find_doses(fitted, store.info.ladders)
    done, others = resuming.stored_rows(store, fitted)
    found = {"fits": fitted.records(), "ladders": ladders, "signatures": signatures}
    info = record.run_info(plan, typed, backend.dtype).model_copy(update=found)
    planned, reused = info.planned_rows, sum(map(len, done.values()))
    kept = store.info if resumed else info.model_copy(update={"ladders": store.info.ladders})
    whole = {} if others else {"command": typed}  # it now covers the whole folder
    store.record(merge_info(kept, info), planned_rows=planned + others, **whole)

    def wanted(condition: Condition) -> list[tuple[Prompt, int]]:
        rows = ((prompt, n) for prompt in plan.prompts_for(condition) for n in range(spec.samples))
        return [(prompt, n) for prompt, n in rows if (prompt.id, n) not in done.get(condition, ())]

    if reused:
        progress.say(f"{reused:,} of {planned:,} rows are already in {store.folder}.")
    scoring.score_rows(store, plan.topics)
    with progress.bar("Generating", planned - reused) as advance:
        for batch in generate_rows(fitted, plan.conditions, wanted):
            store.add_batch(scoring.with_verdicts(batch.rows, plan.topics), batch.directions)
            advance(len(batch.rows))
