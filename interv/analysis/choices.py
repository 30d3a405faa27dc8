"""A/B items: how the matching answer's probability moves with the dose, overall and for each answer."""

import polars as pl

from interv.analysis.conditions import CLEAN, DOSES, ENTRY
from interv.analysis.rates import Z

MOST_ANSWERS = 6  # more distinct answers than this are sentences, not letters
_NAMES = ["series", "site", "layer", "last_layer", "method", "role"]
_TARGET = pl.col("target").str.strip_chars()
# An item's matching answer, if the items have a few answers such as "(A)" and "(B)" in common.
LETTER = pl.when(_TARGET.n_unique().is_between(2, MOST_ANSWERS)).then(_TARGET)


def _by_answer(rows: pl.DataFrame) -> pl.DataFrame:
    """Each item twice: under its matching `answer`, and under null for all of them."""
    items = rows.drop_nulls("logit_difference").with_columns(
        answer=LETTER,
        unit=pl.when(pl.col("strength").is_not_null())
        .then(pl.lit("strength"))
        .when(pl.col("alpha").is_not_null())
        .then(pl.lit("α")),
        value=pl.coalesce("strength", "alpha"),
    )
    return pl.concat([items.with_columns(answer=pl.lit(None, pl.String)), items.drop_nulls("answer")])


def _mean(column: str, name: str) -> list[pl.Expr]:
    """With a 95% interval over items."""
    mean = pl.col(column).mean()
    spread = Z * pl.col(column).std() / (pl.len().cast(float) - 3).clip(1).sqrt()  # about Student's t
    return [mean.alias(name), (mean - spread).alias("low"), (mean + spread).alias("high")]


def probabilities(rows: pl.DataFrame) -> pl.DataFrame:
    """A row for each condition and answer. `value` is the signed dose, in its `unit`."""
    return (
        _by_answer(rows)
        .group_by("condition", "answer")
        .agg(
            pl.col(*_NAMES, "goal", "schedule", "topic", "dose", "unit", "value", "template").first(),
            pl.col("kl", "accuracy").first(),
            *_mean("score", "probability"),
            pl.col("logit_difference", "success").mean(),
            doses=DOSES,
            items=pl.len(),
        )
        .with_columns(pl.col("low", "high").clip(0, 1))
        .sort(pl.col("condition").min().over("series", "site"), "answer", "unit", "value", "condition")
        .select(*_NAMES, pl.exclude(_NAMES))
    )


def steerability(rows: pl.DataFrame) -> pl.DataFrame:
    """The mean over items of the logit difference's slope against the dose, and the share of negative slopes.

    The slope is over the doses that ran. A lone dose is set against the clean model, as dose 0.
    """
    items, item = _by_answer(rows), [*_NAMES, "unit", "answer", "prompt_id"]
    clean = items.filter(CLEAN).select("answer", "prompt_id", clean="logit_difference")
    dose, difference = pl.col("value"), pl.col("logit_difference")
    slope = (
        pl.when(dose.n_unique() > 1)
        .then(pl.cov(dose, difference) / dose.var())
        .when(dose.first() != 0)
        .then(((difference - pl.col("clean")) / dose).first())
    )
    return (
        items.filter(dose.is_not_null(), pl.col("goal").is_not_null())
        .join(clean, on=["answer", "prompt_id"], how="left", nulls_equal=True)
        .group_by(item)
        .agg(pl.col("condition").min(), slope=slope)
        .drop_nulls("slope")
        .group_by(item[:-1])
        .agg(
            pl.col("condition").min(),
            *_mean("slope", "steerability"),
            anti_steerable=(pl.col("slope") < 0).mean(),
            items=pl.len(),
        )
        .sort(pl.col("condition").min().over("series", "site"), "unit", "answer")
        .drop("condition")
    )


def one_sided(steerable: pl.DataFrame) -> pl.DataFrame:
    """The entries that push toward one `answer`: clearly up on its items, and clearly down on another's."""
    letters, entry = steerable.drop_nulls("answer"), ["series", "site", "unit"]
    return letters.filter(pl.col("low") > 0, (pl.col("high") < 0).any().over(entry))


def flips(chosen: pl.DataFrame) -> pl.DataFrame:
    """Of the items that each entry counts, how many it turned to the matching answer and away from it.

    A row with no topic is for all of them.
    """
    items, now, before = chosen.drop_nulls("logit_difference"), pl.col("success"), pl.col("had")
    counts = {"flipped_to": (now & ~before).sum(), "flipped_away": (before & ~now).sum()}
    tables = (items.group_by(by, maintain_order=True).agg(**counts) for by in (ENTRY, [*ENTRY, "topic"]))
    return pl.concat(tables, how="diagonal")
