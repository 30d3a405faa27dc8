"""Simulated runs of behaviours and of A/B items, with side effects and detection."""

from dataclasses import replace

import numpy as np
import polars as pl

from interv.store.info import FitInfo
from interv.store.schema import CONDITION, MEASURED
from tests.analysis.simulate import Ladder, smooth, stored

SIGNED = (-0.5, -0.2, 0.1, 0.2, 0.5, 1.1)


def _measured(run, kind, **about):
    """KL grows with the square of the strength, and accuracy falls with it."""
    conditions = run.generations.select(CONDITION.names()).unique(maintain_order=True)
    kl = (
        pl.col("strength").fill_null(0.1) ** 2
        * pl.col("method").str.len_chars()
        / 8
        * (pl.col("method") != "clean")
    )
    measured = pl.concat(
        conditions.with_columns(measure=pl.lit(name), prompt_id=pl.lit("q"), value=value, weight=1)
        for name, value in (("kl", kl), ("accuracy", 0.8 / (1 + kl)))
    )
    run.info.measured_on = {"kl": ["q"], "accuracy": ["q"]}
    run.info.topics = {
        name: topic.model_copy(update={"kind": kind, "forms": [], **about})
        for name, topic in run.info.topics.items()
    }
    fitted = conditions.drop_nulls("layer").select("method", "topic", "layer").unique(maintain_order=True)
    run.info.fits = [
        FitInfo(**fit, evidence={"auc": 0.99 - at / 50}) for at, fit in enumerate(fitted.to_dicts())
    ]
    run.info.settings = {"model": "toy", "kl_budget": 0.1}
    measured = measured.with_columns(prompt=None, text=None).select(MEASURED.names()).cast(MEASURED)
    return replace(
        run,
        measured=measured,
        generations=run.generations.with_columns(
            first_hit=pl.lit(None, pl.Int64), token_prob=pl.lit(None, pl.Float64)
        ),
    )


def behaviours(folder="run"):
    ladders = [
        Ladder("prompting", [0.2, 0.4], [0, 0.1], settings={"template": "Be {topic}. "}, strengths=(1,)),
        *(
            smooth("steering", 0.3, 0.4, settings={"layer": a, "last_layer": b})
            for a, b in ((6, 6), (9, 9), (6, 9))
        ),
        smooth("pca", 0.4, 0.35),
        smooth("random", 9, 0.4),
    ]
    run = stored(ladders, folder, topics=("cheerful", "formal"), prompts=12)
    return _measured(run, "behaviour", description="An entailment model scores it.", auc=0.93)


def choices(folder="run"):
    """Steering moves the matching answer, and pca only pushes toward (A)."""
    ladders = [Ladder(name, [0] * 6, [0] * 6, strengths=SIGNED) for name in ("steering", "pca")]
    run = stored(
        [*ladders, Ladder("prompting", [0], [0], settings={"template": "Be {topic}. "})],
        folder,
        judged=False,
        topics=("agreeable",),
    )
    rows = run.generations.filter(~pl.col("inviting") | (pl.col("method") != "clean"))
    number = pl.col("prompt").str.extract(r"(\d+)").cast(int)
    is_a, dose = number % 2 == 0, pl.col("strength").fill_null(0)
    push = pl.when(pl.col("method") == "pca", ~is_a).then(-3 * dose).otherwise(4 * dose)
    noise = pl.Series(np.random.default_rng(0).normal(0, 0.1, rows.height))
    rows = rows.with_columns(
        prompt=pl.format("Question {}? (A) Yes (B) No", number),
        prompt_id=number.cast(str),
        inviting=False,
        text=pl.lit(""),
        target=pl.when(is_a).then(pl.lit(" (A)")).otherwise(pl.lit(" (B)")),
        logit_difference=push + (number % 5 - 2) / 2 + noise,
    ).with_columns(
        score=1 / (1 + (-pl.col("logit_difference")).exp()), success=pl.col("logit_difference") >= 0
    )
    run.info.planned_rows = rows.height
    return _measured(
        replace(run, generations=rows), "choices", description="The matching answer is the likelier."
    )
