"""Scoring a run's chosen conditions on lm-eval's tasks. Each score is stored as soon as it is known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from interv._util import progress
from interv.analysis import Results
from interv.analysis.harness import chosen, harness_key
from interv.engine.plan import Plan
from interv.errors import RunError
from interv.interventions.condition import Condition
from interv.interventions.schedules import ALWAYS
from interv.store import harness as stored
from interv.tasks.benchmark import Benchmark, scores

if TYPE_CHECKING:
    from interv.backends.local import LocalBackend

Work = list[tuple[Benchmark, dict[str, Any]]]  # each with a row of the run's summary


def unscored(results: Results, benchmarks: Sequence[Benchmark]) -> Work:
    if not benchmarks:
        return []
    rows = stored.read(results.stored.folders[0]).drop("values").iter_rows(named=True)
    done = {(row["digest"], harness_key(row)) for row in rows}
    wanted = chosen(results.summary, results.best_conditions).to_dicts()
    return [
        (each, row) for each in benchmarks for row in wanted if (each.digest, harness_key(row)) not in done
    ]


def score_conditions(folder: Path, plan: Plan, backend: LocalBackend, work: Work) -> None:
    planned = {harness_key(condition.columns): condition for condition in plan.conditions}
    known: dict[Any, list[dict[str, Any]]] = {}  # an intervention can be the best for several topics
    for number, (benchmark, row) in enumerate(work, 1):
        condition = planned.get(harness_key(row))
        name = f"{row['series']} for {row['topic']}" if row["goal"] else "the clean model"
        if condition is None or (reason := _obstacle(benchmark, condition)):
            reason = (
                reason if condition else "another command gave its best dose. Repeat that with --harness."
            )
            progress.say(f"Not scored on {benchmark.name}: {name}, since {reason}")
            continue
        key = benchmark.digest, condition.edits
        if key not in known:
            label = f"{benchmark.name} ({number}/{len(work)}), {name}"
            known[key] = _scores(benchmark, condition, plan, backend, label)
        about = condition.columns | {"model": row["model"], "benchmark": benchmark.name}
        new = pl.DataFrame(
            [about | each | {"digest": benchmark.digest} for each in known[key]], stored.SCORES
        )
        same = (pl.col("benchmark") == benchmark.name) | pl.col("task").is_in(new["task"].to_list())
        kept = stored.read(folder).filter(~same | (pl.col("digest") == benchmark.digest))
        stored.write(folder, pl.concat([kept, new]))


def _obstacle(benchmark: Benchmark, condition: Condition) -> str | None:
    if any(edit.method.trace for edit in condition.edits):
        return "it is nnsight code, and lm-eval runs no trace."
    kinds = {task.OUTPUT_TYPE for task in benchmark.loaded["tasks"].values()}
    if condition.asks and "loglikelihood_rolling" in kinds:
        return "a perplexity has no prompt for its words."
    return None


def _scores(
    benchmark: Benchmark, condition: Condition, plan: Plan, backend: LocalBackend, label: str
) -> list[dict[str, Any]]:
    """As with the other side effects, the edit is on throughout, whatever its schedule."""
    from interv.backends.deferred import concrete
    from interv.interventions.hooks import Hooks
    from interv.models.weights import out_of_memory
    from interv.tasks.benchmark_model import EditedModel

    edits = [
        replace(edit, schedule=ALWAYS, shared=tuple(concrete(each, backend) for each in edit.shared))
        for edit in condition.edits
    ]
    hooks = Hooks(backend.model._module, plan.checkpoint, edits, plan.spec.max_new_tokens)
    model = EditedModel(hooks, plan.encoder, condition.asks, backend.batch_size, label)
    try:
        with hooks.installed():
            return scores(benchmark, model, plan.encoder.settings["chat"])
    except (RuntimeError, MemoryError) as error:
        if not out_of_memory(error):
            raise
        raise RunError(
            f"Out of memory on {benchmark.name}. Repeat the command with a smaller --batch-size. The sweep "
            "and the finished scores are saved."
        ) from None
