"""The clean model's texts and figures, as each goal is held against them."""

import polars as pl

from interv.analysis import Results

_MEANS = ["score", "accuracy", "coherence", "perplexity"]


def before_suppression(results: Results) -> pl.DataFrame:
    """The clean texts on the prompts that suppression ran on."""
    prompts = results.summary.filter(goal="suppress").select("topic", "inviting")
    clean = results.rows.filter(kind="clean").join(prompts, on=prompts.columns, how="semi")
    return clean.with_columns(goal=pl.lit("suppress"))


def figures(results: Results) -> pl.DataFrame:
    """A leaderboard row for each goal: for all topics (topic null), and for each.

    Suppression's rows cover the texts that it is scored on, which all have the topic. So they score 0.
    """
    rates = {"success": "coherent_success", "raw_success": "success"}
    promote = pl.concat(
        [
            results.ranking.clean.filter(goal="promote").select(*_MEANS, **rates),
            results.baseline.select("topic", *_MEANS, **rates),
        ],
        how="diagonal",
    ).with_columns(goal=pl.lit("promote"))
    had = before_suppression(results).filter("success")
    suppress = pl.concat(
        (had.group_by(by).agg(pl.col(_MEANS).mean(), texts=pl.len()) for by in (["goal"], ["goal", "topic"])),
        how="diagonal",
    ).with_columns(success=0.0, raw_success=0.0, counted=0)
    names = {"series": "clean", "method": "clean", "role": "baseline", "about": results.about}
    return (
        pl.concat([promote, suppress.sort("topic")], how="diagonal_relaxed")
        .drop_nulls("raw_success")
        .with_columns(best=True, **{column: pl.lit(name) for column, name in names.items()})
    )
