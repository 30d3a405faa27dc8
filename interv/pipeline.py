"""A sweep from end to end: spec, plan, fit, dose, evaluate, store, score, report."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import polars as pl

from interv._util import progress
from interv._util.files import saving
from interv.data.prompts import Bundled, Prompt
from interv.engine import grid, harness, keys, record, score
from interv.engine.inputs import Inputs, read_inputs
from interv.engine.plan import Plan, lay_out, place_methods
from interv.engine.saved import own_topics, with_saved
from interv.engine.session import Engine, readings_for
from interv.errors import InputError
from interv.interventions.condition import Condition
from interv.interventions.intervention import Intervention
from interv.run import Run, load
from interv.spec.command import command, flags
from interv.spec.judge import JudgeSettings
from interv.spec.options import SweepOptions, documented
from interv.spec.sweep import Spec, make_spec
from interv.store import reader
from interv.store.keys import first_difference, merge_info
from interv.store.writer import JOBS, Store, open_store
from interv.tasks.benchmark import Benchmark, open_benchmarks

if TYPE_CHECKING:
    from interv.backends.base import Backend
    from interv.judges.judge import Judge
    from interv.models.checkpoint import Checkpoint
    from interv.tasks.base import Task

Saved = Mapping[str, Intervention]  # by name

_OUTPUTS = (reader.ROWS, reader.MEAN_DIRECTIONS, "summary.csv", "report.html")


@documented
def sweep(session: Engine, spec: str | Path | Spec | None = None, /, **settings: Unpack[SweepOptions]) -> Run:
    """Run a sweep, or whatever part of it isn't in its folder yet.

    `spec` is a TOML file, and the settings override it. Both use the flags' names, such as
    `sweep(model="gpt2", topic=["snow", "chess"], strength=[0.2, 0.4], max_prompts=50)`.
    """
    given, saved = with_saved(make_spec(spec, **session.settings(settings)))
    session.takes_turns = session.single_call  # a lone sweep generates, and only then judges
    folder, benchmarks = given.out or keys.default_folder(given), open_benchmarks(given)
    with open_store(folder) as store:
        outputs = [*_OUTPUTS, reader.SIDE_EFFECTS] if given.side_effects else _OUTPUTS
        finished = store.earlier and store.earlier.finished and _key(session, given, store.earlier.model.id)
        if finished and finished == store.info.finished and all((folder / name).exists() for name in outputs):
            run = load(folder)
            if not harness.unscored(run.results, benchmarks):
                progress.say(f"Nothing to compute: {folder} already holds this sweep.")
                return _remembering(run, session, given)

        plan = _generate(session, store, given, saved, command(given, spec, bool(session.loaded_model)))
        if session.takes_turns:
            session.close_model()  # a local judge may need its memory
        scorers = {name: scorer for name, (scorer, _) in session.scorers(plan, folder / JOBS).items()}
        score.score_rows(store, plan.topics, scorers)
        if plan.task.judged and (judge := session.judge(given, folder / JOBS)):
            score.judge_rows(store, judge)
        if benchmarks:
            _benchmark(session, store, plan, benchmarks)
        run = _write_results(store)
        unjudged = pl.col("judge").is_not_null() & score.awaiting_judge(run.info.judge)
        if run.generations.filter(pl.col("score").is_null() | unjudged).is_empty():
            store.record(finished=store.info.begun)
        return _remembering(run, session, given)


@documented
def plan_sweep(
    session: Engine, spec: str | Path | Spec | None = None, /, **settings: Unpack[SweepOptions]
) -> Plan:
    """Check a sweep and lay out its grid, with no model weights, no job and no folder."""
    given, saved = with_saved(make_spec(spec, **session.settings(settings)))
    inputs = _inputs(given, saved)
    open_benchmarks(given)
    return _plan(given, saved, inputs, session.backend(given, earlier=_pinned(saved), dry=True).checkpoint)


def judge_again(store: Store, judge: Judge, settings: JudgeSettings) -> Run:
    """The sweep's own command would give another judge's scores, so this one is recorded after it."""
    store.record(finished=None)
    score.judge_rows(store, judge)
    given = settings.model_dump(exclude_defaults=True) | {"judge": judge.info.setting}
    earlier = [line for line in store.info.command.splitlines() if not line.startswith("interv score ")]
    store.record(
        command="\n".join([*earlier, shlex.join(["interv", "score", str(store.folder), *flags(given)])])
    )
    return _write_results(store)


def _inputs(spec: Spec, saved: Saved, bundled: Bundled | None = None) -> Inputs:
    """With no topic named, saved interventions bring their own."""
    if "topic" in spec.model_fields_set:
        return read_inputs(spec, bundled)
    topics = {topic.name: topic for each in saved.values() for topic in own_topics(each, spec)}
    if lacking := [topic for topic in topics.values() if topic.missing]:
        raise InputError(
            f"A saved file doesn't hold the test of success for {lacking[0].name!r}. Give it again, with "
            "--topic and --scorer or --choices, or as a concept."
        )
    return read_inputs(spec, bundled, list(topics.values()))


def _pinned(saved: Saved) -> tuple[str, str] | None:
    return next(((each.model.id, each.model.revision) for each in saved.values() if each.model), None)


def _plan(spec: Spec, saved: Saved, inputs: Inputs, checkpoint: Checkpoint) -> Plan:
    """A saved intervention is measured on its own topics or, if the sweep has none, on the sweep's."""
    given = []
    for name, each in saved.items():
        assert each.model
        each.model.check(checkpoint, spec.allow_transfer)
        own = [topic for topic in inputs.topics if any(topic.name == edit.topic.name for edit in each.edits)]
        given += [grid.checked(spec, Condition(each, topic, name=name)) for topic in own or inputs.topics]
    return lay_out(place_methods(spec, inputs, checkpoint), given=given)


def _remembering(run: Run, session: Engine, spec: Spec) -> Run:
    run.given = {name: getattr(spec, name) for name in spec.model_fields_set} | session.loaded_model
    return run


def _key(session: Engine, spec: Spec, model: str) -> str | None:
    return None if session.loaded_model else keys.command_key(spec, model)


def _benchmark(session: Engine, store: Store, plan: Plan, benchmarks: list[Benchmark]) -> None:
    """It follows the judge, whose scores choose the doses."""
    store.merge()
    if session.takes_turns:
        session.close_judge()
    backend: Any = session.backend(plan.spec, earlier=(plan.checkpoint.id, plan.checkpoint.revision))
    harness.score_conditions(
        store.folder, plan, backend, harness.unscored(load(store.folder).results, benchmarks)
    )


def _write_results(store: Store) -> Run:
    """Merge what is saved into generations.parquet, and write the summary and the report."""
    store.merge()
    run = load(store.folder)
    with saving(store.folder):
        run.save()
    return run


def _generate(session: Engine, store: Store, spec: Spec, saved: Saved, typed: str) -> Plan:
    from interv.engine import replay, resume
    from interv.engine.detection import detection
    from interv.engine.dose import dose
    from interv.engine.examples import check_topics, with_examples
    from interv.engine.fit import fit

    earlier, resumed = store.earlier, store.has_rows
    # A run keeps the defaults that it began with.
    began, given = earlier.identity if earlier and resumed else {}, spec
    if spec.lens_cutoff is None and began.get("lens_cutoff") == "paper":
        spec = make_spec(spec, lens_cutoff="paper")
    inputs = _inputs(spec, saved, began.get("set of prompts"))
    pinned = (earlier.model.id, earlier.model.revision) if earlier else _pinned(saved)
    backend = session.backend(spec, store.folder / JOBS, pinned)
    key = _key(session, given, backend.checkpoint.id)
    plan = _plan(spec, saved, inputs, backend.checkpoint)
    if resumed:
        resume.check_plan(store, plan, keys.run_keys(plan, backend.dtype))
    # A judge or scorer that fails its check should stop the sweep now, not after a night of generating.
    known = earlier.topics if earlier and (resumed or key and key == earlier.begun) else {}
    topics, scorers = check_topics(session, plan, backend, store.folder / JOBS, known)
    plan = with_examples(plan, topics)
    if not resumed:  # so that a restart keeps the checkpoint, and any doses that the same command found
        info = record.run_info(plan, typed, keys.run_keys(plan, backend.dtype), topics)
        restarted = (
            earlier and key and earlier.begun == key and not first_difference(earlier.identity, info.identity)
        )
        store.record(earlier if restarted else info)

    readings = readings_for(plan, backend)
    plan = fit(plan, readings)
    identity = keys.run_keys(plan, backend.dtype, readings.pairs_read)
    resume.check_same(store, identity)
    fits, sketches = record.fit_infos(plan, detection(plan, readings)), replay.sketches(plan)
    found = {"fits": fits, "sketches": sketches}
    if resumed and (key is None or key != store.info.begun):
        plan = resume.dose_without_stale_rows(store, plan, sketches, readings)
        score.score_again(
            store, plan.topics, {name: each for name, each in scorers.items() if not each.lasting}
        )
    else:
        plan = dose(plan, readings, store.info.ladders)
    plan, done, others = resume.stored_work(store.read(), plan)
    info = record.run_info(plan, typed, identity, topics).model_copy(update=found | {"begun": key})
    whole = {} if others else {"command": typed}  # it now covers the whole folder
    store.record(merge_info(store.info, info) if resumed else info, planned_rows=plan.rows + others, **whole)
    _evaluate(store, plan, backend, done, {name: each for name, each in scorers.items() if each.quick})
    return plan


def _evaluate(
    store: Store,
    plan: Plan,
    backend: Backend,
    done: Mapping[tuple[str, Condition], set[tuple[str, int]]],
    scorers: score.Scorers,
) -> None:
    from interv.engine.evaluate import evaluate, everything

    def wanted(task: Task, condition: Condition) -> list[tuple[Prompt, int]]:
        stored = done[task.name, condition]
        return [
            (prompt, n) for prompt, n in everything(task, condition) if (task.key(prompt), n) not in stored
        ]

    reused = sum(len(done[plan.task.name, condition]) for condition in plan.conditions)
    if reused:
        progress.say(f"{reused:,} of {plan.rows:,} rows are already in {store.folder}.")
    measured = sum(
        len(wanted(task, condition)) for task in plan.side_effects for condition in plan.conditions
    )
    with progress.bar("Generating", plan.rows - reused + measured) as advance:
        for task, outcome in evaluate(
            backend, plan.conditions, [plan.task, *plan.side_effects], plan.spec.seed, wanted
        ):
            if task is plan.task:
                store.add_batch(score.with_verdicts(outcome.rows, plan.topics, scorers), outcome.directions)
            else:
                store.add_measured(outcome.rows)
            advance(len(outcome.rows))
