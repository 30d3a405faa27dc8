"""The stages that follow generation: success and coherence. Each resumes, and generates nothing."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from interv._util import progress
from interv.judges.judge import Judge
from interv.metrics.success import first_hit
from interv.scorers import SUCCESS, Scorer
from interv.store.info import JudgeInfo
from interv.store.schema import SCORED_TEXT, SHOWN, VERDICT
from interv.store.writer import Store
from interv.topics import Topic

SAVED_EVERY = 1024  # texts

Scorers = Mapping[str, Scorer]  # by topic


def verdicts(texts: pl.DataFrame, topics: Sequence[Topic], scorers: Scorers) -> pl.DataFrame:
    """VERDICT for each row. It is null where a topic has no scorer here, or its scorer fails."""
    found: list[tuple[Any, ...]] = [(None,) * len(VERDICT)] * len(texts)
    for topic in (topic for topic in topics if topic.name in scorers):
        own, scorer = texts.with_row_index().filter(topic=topic.name), scorers[topic.name]
        scores = scorer.score(own.select(SHOWN, "text").rows()) if len(own) else []
        for index, text, score in zip(own["index"], own["text"], scores, strict=True):
            if score is not None:
                found[index] = score, score >= SUCCESS, first_hit(topic.forms, text), scorer.id
    return pl.DataFrame(found, schema=VERDICT, orient="row")


def with_verdicts(rows: pl.DataFrame, topics: Sequence[Topic], scorers: Scorers) -> pl.DataFrame:
    """The rows, with a verdict where their task gave none."""
    return rows.with_columns(rows[each.name].fill_null(each) for each in verdicts(rows, topics, scorers))


def score_rows(store: Store, topics: Sequence[Topic], scorers: Scorers) -> None:
    """Give a verdict on each stored text that its topic's current scorer hasn't seen."""
    rows = store.read().generations.filter(pl.col("scorer").is_null(), pl.col("topic").is_in(list(scorers)))
    rows = rows.select(*SCORED_TEXT, "prompt").unique(maintain_order=True)
    with progress.bar("Scoring", len(rows)) as advance:
        for texts in rows.iter_slices(SAVED_EVERY):
            store.add_verdicts(texts.hstack(verdicts(texts, topics, scorers)).drop_nulls("scorer"))
            advance(len(texts))


def score_again(store: Store, topics: Sequence[Topic], scorers: Scorers) -> None:
    """Code can change with no sign of it, so these scorers see every text that they have scored before."""
    rows = store.read().generations.drop_nulls("scorer").filter(pl.col("topic").is_in(list(scorers)))
    rows = rows.unique(SCORED_TEXT, maintain_order=True)
    if not (found := verdicts(rows, topics, scorers)).equals(rows.select(*VERDICT)):
        store.forget_verdicts(list(scorers))
        store.add_verdicts(rows.select(SCORED_TEXT).hstack(found))


def awaiting_judge(judge: JudgeInfo | None) -> pl.Expr:
    """Rows that the run's judge hasn't seen, or failed on. Asking again about a foreign text is no use."""
    return pl.col("judge" if judge and judge.languages else "coherence").is_null()


def judge_rows(store: Store, judge: Judge) -> None:
    from interv.judges.style import with_styles

    judge, topics = with_styles(judge, store.info.topics)
    store.record(judge=judge.info, topics=topics)
    pairs = store.read().generations.filter(awaiting_judge(judge.info)).select(SHOWN, "text").rows()
    judge.rate(pairs, lambda scores: store.add_scores(judge.id, scores))
