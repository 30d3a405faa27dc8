"""A sweep from end to end: spec, plan, fit, trace, score, store, report."""

from __future__ import annotations

import gc
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from interv._util import progress
from interv.backends import open_backend
from interv.engine import record
from interv.engine.plan import Inputs, Plan, make_plan, read_inputs
from interv.engine.scoring import judge_rows, open_judge, publish
from interv.errors import InputError
from interv.run import Run, load
from interv.spec.sweep import Spec, command, make_spec
from interv.store import reading
from interv.store.identity import first_difference, merge_info
from interv.store.schema import CONDITION
from interv.store.writing import JOBS, Store, open_store

if TYPE_CHECKING:
    from interv.backends.base import Backend
    from interv.engine.batches import Done
    from interv.engine.fitting import Fitted

_OUTPUTS = (reading.ROWS, "summary.csv", "report.html")


def sweep(spec: str | Path | Spec | None = None, /, **settings: Any) -> Run:
    """Run a sweep, or whatever part of it isn't in its folder yet.

    `spec` is a TOML file, and `settings` override it. Both use the flags' names, such as
    `sweep(model="gpt2", topic=["snow", "chess"], strength=[0.2, 0.4], max_prompts=50)`.
    """
    given = make_spec(spec, **settings)
    folder = (given.out or record.default_folder(given)).expanduser()
    inputs, fingerprint = read_inputs(given), record.fingerprint(given)
    with open_store(folder) as store:
        finished = fingerprint and fingerprint == store.info.get("finished")
        if finished and all((folder / name).exists() for name in _OUTPUTS):
            progress.say(f"Nothing to compute: {folder} already holds this sweep.")
            return load(folder)

        _generate(store, given, inputs, command(given, spec))
        gc.collect()  # a local judge may need the model's memory
        judge_rows(store, given, given.remote is not None, given.device)
        run = publish(store)
        failures = run.generations.filter(pl.col("judge").is_not_null() & pl.col("coherence").is_null())
        store.record(store.info | {"finished": fingerprint if failures.is_empty() else None})
        return run


def plan_sweep(spec: str | Path | Spec | None = None, /, **settings: Any) -> Plan:
    """Check a sweep and lay out its grid, with no model weights, no job and no folder."""
    given = make_spec(spec, **settings)
    inputs = read_inputs(given)
    return make_plan(given, inputs, backend_for(given).checkpoint)


def backend_for(spec: Spec, store: Store | None = None) -> Backend:
    earlier = store.info["model"] if store and store.info else None
    return open_backend(
        spec.model_name,
        remote=spec.remote is not None,
        device=spec.device,
        dtype=spec.dtype,
        batch_size=spec.batch_size,
        jobs=store.folder / JOBS if store else None,
        earlier=(earlier["id"], earlier["revision"]) if earlier else None,
    )


def _generate(store: Store, spec: Spec, inputs: Inputs, typed: str) -> None:
    backend = backend_for(spec, store)
    plan = make_plan(spec, inputs, backend.checkpoint)
    stored, old = store.rows(), store.info if store.has_rows else None
    if old:
        _check_same(store, record.identity(plan))
        _check_prompts(store, plan, stored)
    # A judge that fails its check should stop the sweep now, not after a night of generating.
    open_judge(store, spec, backend.remote, spec.device)
    if old:
        _check_same(store, {"dtype": backend.dtype})
    else:
        store.record(
            record.run_info(plan, typed, backend.dtype, [])
        )  # so that a restart keeps the checkpoint

    from interv.engine.fitting import fit_methods
    from interv.engine.generation import generate_rows

    fitted = fit_methods(plan, backend)
    done = _done(plan, fitted, backend, stored)
    planned = plan.count_rows(fitted.conditions)
    reused = sum(map(len, done.values()))
    info = record.run_info(plan, typed, backend.dtype, fitted.records())
    if old:
        _check_same(store, info["identity"])
        commands = {"command": typed} if reused == len(stored) else {}  # it now covers the whole folder
        info = merge_info(old, info) | {"judge": old["judge"]} | commands
    store.record(info | {"planned_rows": planned + len(stored) - reused})
    del stored

    if reused:
        progress.say(f"{reused:,} of {planned:,} rows are already in {store.folder}.")
    if planned > reused:
        with progress.bar("Generating", planned - reused) as advance:
            for rows, directions in generate_rows(plan, fitted, backend, fitted.conditions, done):
                store.add_batch(rows, directions)
                advance(len(rows))


def _check_same(store: Store, identity: dict[str, Any]) -> None:
    if setting := first_difference(store.info["identity"], identity):
        raise InputError(
            f"{store.folder} was made with another {setting}, so its rows can't be mixed with these. "
            "Use the same setting, or another --out."
        )


def _check_prompts(store: Store, plan: Plan, stored: pl.DataFrame) -> None:
    old = set(stored.filter(~pl.col("inviting"))["prompt"].unique())
    new = {prompt.text for prompt in plan.prompts}
    if old - new and new - old:
        raise InputError(
            f"{store.folder} was made with other prompts, such as {min(old - new)[:60]!r}. "
            "Keep all of them among the --prompts, or use another --out."
        )


def _done(plan: Plan, fitted: Fitted, backend: Backend, stored: pl.DataFrame) -> Done:
    """The planned rows that are stored. Their conditions keep the stored α, so that none is split in two."""
    from interv.engine.batches import Batcher

    def key(columns: dict[str, Any], inviting: bool) -> tuple[Any, ...]:
        named = columns if columns["strength"] is None else columns | {"alpha": None}
        return *(named[name] for name in CONDITION), inviting

    batcher, done = Batcher(plan, fitted, backend), {}
    planned = {key(batcher.columns(c), c.inviting): c for c in fitted.conditions}
    for cell in stored.group_by(*CONDITION, "inviting").agg("prompt", "sample").iter_rows(named=True):
        if condition := planned.get(key(cell, cell["inviting"])):
            texts = {prompt.text: prompt.text for prompt in plan.prompts_for(condition)}
            rows = zip(cell["prompt"], cell["sample"], strict=True)
            done[condition] = {(texts[p], s) for p, s in rows if p in texts and s < plan.spec.samples}
            if condition.strength is not None:
                fitted.solved[condition] = cell["alpha"]
    return done
