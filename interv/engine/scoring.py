"""The scoring stages, success and coherence. Each resumes, and runs again without generating again."""

import shlex
from collections.abc import Sequence

import polars as pl

from interv._util.files import saving
from interv.judges.judge import Judge
from interv.metrics.success import first_hit
from interv.run import Run, load
from interv.spec.command import flags
from interv.spec.judge import JudgeSettings
from interv.store.schema import GENERATED, SCORED_TEXT, VERDICT
from interv.store.writing import Store
from interv.topics import Topic, succeeds

SAVED_EVERY = 4096  # texts


def verdicts(texts: pl.DataFrame, topics: Sequence[Topic]) -> pl.DataFrame:
    """VERDICT for each row. A score of 0.5 or more is a success."""
    named, found = {topic.name: topic for topic in topics}, []
    for name, text in texts.select("topic", "text").iter_rows():
        score = float(succeeds(named[name], text))
        found.append((score, score >= 0.5, first_hit(named[name].forms, text), named[name].scorer))
    return pl.DataFrame(found, schema=VERDICT, orient="row")


def with_verdicts(rows: pl.DataFrame, topics: Sequence[Topic]) -> pl.DataFrame:
    return rows.hstack(verdicts(rows, topics)).select(*GENERATED)


def score_rows(store: Store, topics: Sequence[Topic]) -> None:
    """Give a verdict on each stored text that its topic's current scorer hasn't seen."""
    rows = store.read().generations.filter(
        pl.col("scorer").is_null(), pl.col("topic").is_in([t.name for t in topics])
    )
    for texts in rows.select(SCORED_TEXT).unique(maintain_order=True).iter_slices(SAVED_EVERY):
        store.add_verdicts(texts.hstack(verdicts(texts, topics)))


def judge_rows(store: Store, judge: Judge) -> None:
    store.record(judge=judge.info)
    pairs = store.read().generations.filter(pl.col("coherence").is_null()).select("prompt", "text").rows()
    judge.rate(pairs, lambda scores: store.add_scores(judge.id, scores))


def judge_again(store: Store, judge: Judge, settings: JudgeSettings) -> Run:
    """The sweep's own command would reproduce another judge's scores, so this one joins it."""
    store.record(finished=None)
    judge_rows(store, judge)
    given = settings.model_dump(exclude_defaults=True) | {"judge": judge.info.setting}
    earlier = [line for line in store.info.command.splitlines() if not line.startswith("interv score ")]
    store.record(
        command="\n".join([*earlier, shlex.join(["interv", "score", str(store.folder), *flags(given)])])
    )
    return publish(store)


def publish(store: Store) -> Run:
    """Merge what is saved into generations.parquet, and write the summary and the report."""
    store.merge()
    run = load(store.folder)
    with saving(store.folder):
        run.save()
    return run
