"""Which texts count: those that reach their goal, with a coherence of at least the floor."""

from hashlib import sha256

import polars as pl

from interv.analysis.conditions import SETTINGS, describe
from interv.errors import InputError
from interv.store.info import RunInfo

BUDGET = 1.0
LOWEST_FLOOR = 3.0  # or loops would pass beside a model whose clean texts are poor


def check_budget(budget: float) -> None:
    if not 0 <= budget < float("inf"):
        raise InputError(f"--budget can't be {budget}. Give the coherence that may be lost, such as 1.")


def floor(clean: pl.Expr, budget: float) -> pl.Expr:
    """Rounded, so that a text exactly on the floor counts whatever the order of the sum."""
    return (clean.mean() - budget).round(9).clip(LOWEST_FLOOR)


def label(generations: pl.DataFrame, budget: float = BUDGET, info: RunInfo | None = None) -> pl.DataFrame:
    """One run's rows, with their condition's names and the verdicts on their text.

    `achieved` is `success`, or for suppression its opposite where the clean text has the topic.
    `coherent_success` is null where that is, and in a condition that no judge has reached.
    """
    for name in ("model", "judge"):
        if (distinct := generations[name].drop_nulls().n_unique()) > 1:
            raise InputError(
                f"These rows come from {distinct} {name}s, whose results can't be pooled. "
                f"Filter them to one {name}, or compare the runs with `interv report`."
            )
    success, coherence = pl.col("success"), pl.col("coherence")
    rows = generations.with_columns(pl.col(pl.Float64).fill_nan(None))
    conditions = rows.lazy().group_by(SETTINGS).agg().collect(engine="streaming")
    rows = _beside(rows, describe(conditions, info), *SETTINGS)
    # A random order that nobody picked, and in which adding prompts moves none past another.
    ids = sorted(rows["prompt_id"].unique(), key=lambda name: sha256(name.encode()).digest())
    order = pl.DataFrame({"prompt_id": ids}, {"prompt_id": pl.String}).with_row_index("turn")
    rows = _beside(rows, order, "prompt_id")

    clean, usual = rows.lazy().filter(kind="clean"), pl.col("clean_coherence")
    error = pl.when(floor(usual, budget) > LOWEST_FLOOR).then((usual - usual.mean()) / usual.count())
    prompts = clean.group_by("inviting", "turn").agg(clean_coherence=coherence.mean()).collect()
    rows = _beside(rows, prompts.with_columns(floor_error=error.over("inviting")), "inviting", "turn")
    rows = _beside(rows, prompts.group_by("inviting").agg(floor=floor(usual, budget)), "inviting")
    text = ["inviting", "turn", "topic", "sample"]
    rows = _beside(rows, clean.group_by(text).agg(had=success.any()).collect(), *text)
    achieved = pl.when(goal="suppress").then(pl.when("had").then(~success)).otherwise(success)
    coherent = coherence >= pl.col("floor")
    coherent = pl.when(coherent.is_not_null().any().over("condition")).then(coherent.fill_null(False))
    return rows.with_columns(
        achieved=achieved,
        coherent=coherent,
        coherent_success=(achieved.cast(pl.Int8) * coherent.cast(pl.Int8)).cast(pl.Boolean),
        # Paired by prompt, so that a condition with rows still missing isn't held to other prompts' mean.
        coherence_change=coherence - pl.col("clean_coherence"),
        # The topic is the first word. A detector's success has no position, so it is null.
        opens=success & (pl.col("first_hit") == 0),
    )


def _beside(rows: pl.DataFrame, table: pl.DataFrame, *on: str) -> pl.DataFrame:
    """A left join that doesn't copy the rows."""
    found = rows.lazy().join(table.lazy(), on=on, how="left", nulls_equal=True, maintain_order="left")
    return rows.hstack(found.select(table.drop(on).columns).collect(engine="streaming"))
