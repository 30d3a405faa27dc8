"""The judging stage: scoring a stored run's distinct texts, resumably and without generating again."""

import shlex
from pathlib import Path
from typing import Any

import polars as pl

from interv import judges
from interv._util import progress
from interv._util.files import saving
from interv._util.settings_file import validate
from interv.errors import InputError
from interv.judges.judge import Judge
from interv.run import Run, load
from interv.spec.judge import JudgeSettings
from interv.spec.sweep import flags
from interv.store import reading
from interv.store.writing import JOBS, Store, open_store


def judge(folder: str | Path, *, device: str | None = None, **settings: Any) -> Run:
    """Judge a stored run, again or for the first time. `settings` are `judge`, `rubric` and so on."""
    chosen = validate(JudgeSettings, {name: value for name, value in settings.items() if value is not None})
    if chosen.judge == "none":
        raise InputError("There is nothing to do with --judge none. Name a judge, or leave it out.")
    reading.read_info(Path(folder))
    with open_store(Path(folder)) as store:
        store.record(store.info | {"finished": None})
        judge_rows(store, chosen, store.info["model"]["remote"], device)
        _add_command(store, chosen)
        return publish(store)


def _add_command(store: Store, settings: JudgeSettings) -> None:
    """The sweep's own command would reproduce another judge's scores, or none."""
    given = settings.model_dump(exclude_defaults=True) | {"judge": store.info["judge"]["setting"]}
    typed = shlex.join(["interv", "score", str(store.folder), *flags(given)])
    earlier = [line for line in store.info["command"].splitlines() if not line.startswith("interv score ")]
    store.record(store.info | {"command": "\n".join([*earlier, typed])})


def open_judge(store: Store, settings: JudgeSettings, remote: bool, device: str | None) -> Judge | None:
    return judges.open_judge(settings, remote=remote, device=device, jobs=store.folder / JOBS)


def judge_rows(store: Store, settings: JudgeSettings, remote: bool, device: str | None) -> None:
    chosen = open_judge(store, settings, remote, device)
    if chosen is None:
        return
    store.record(store.info | {"judge": {"id": chosen.id, **chosen.info}})
    rows = reading.with_scores(store.folder, store.rows(), store.info)
    pairs = rows.filter(pl.col("coherence").is_null()).select("prompt", "text").unique(maintain_order=True)
    if pairs.is_empty():
        return
    with progress.bar("Judging", len(pairs)) as advance:
        for scores in chosen.score(pairs.rows()):
            store.add_scores(chosen.id, scores)
            advance(len(scores))


def publish(store: Store) -> Run:
    """Merge what is saved into generations.parquet, and write the summary and the report."""
    store.merge()
    run = load(store.folder)
    with saving(store.folder):
        run.save()
    return run
