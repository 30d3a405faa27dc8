"""Measures by layer, and over spans of layers."""

import altair as alt
import polars as pl

from interv.report.charts.canvas import ROW, Canvas, Drawn, bounded
from interv.report.style import finish, layered

ONE_LAYER = pl.col("layer") == pl.col("last_layer")


def ranked(whole: Canvas) -> Drawn:
    """The leaderboard by single layer, and its spans beside the single layers of the same methods."""
    ranking, rate = whole.results.ranking, "coherent_success"
    table = pl.concat([ranking.leaderboard, ranking.topics], how="diagonal_relaxed")
    table = whole.named(bounded(table, rate, "success")).select(
        *["name", "label", "goal", "series", "site", "layer", "last_layer", "method", "schedule", "topic"],
        pl.col(f"^{rate}.*$"),
        middle=(pl.col("layer") + pl.col("last_layer")) / 2,
    )
    for prefix, canvas, own in whole.each_goal(table):
        single = own.filter(ONE_LAYER).filter(pl.col("layer").n_unique().over("series") > 1)
        title = f"{canvas.rate} by layer"
        yield f"{prefix}layers", canvas.plot(single, "layer", rate, title, along="layer")
        if (spans := own.drop_nulls("layer").filter((~ONE_LAYER).any().over("series"))).height:
            reach = alt.Chart().mark_rule(strokeWidth=5, strokeCap="round", opacity=0.5, aria=False)
            reach = reach.encode(
                x="layer:Q", x2="last_layer:Q", y=f"{rate}:Q", color=canvas.legend.colour(spans)
            )
            chart = layered([reach, *canvas.marks(spans, "middle", rate, along=None)], spans)
            yield f"{prefix}spans", finish(chart, f"{canvas.rate} over spans of layers", canvas.scope)


def at_one_dose(canvas: Canvas) -> Drawn:
    table = canvas.ladders(canvas.results.tables["layers"], "success").drop("best")
    for y in ("success", "coherence", "edit_distance"):
        title = f"{canvas.titles[y]} by layer, at the middle dose"
        yield f"layers_{y}", canvas.plot(table, "layer", y, title, along="layer")


def reconstruction(canvas: Canvas) -> Drawn:
    table = (
        canvas.named(canvas.results.tables["reconstruction"])
        .drop("best")
        .with_columns(kind=pl.lit("no edit"))
    )
    many = table.height > table["series"].n_unique() and table.filter(ONE_LAYER).height == table.height
    for measure, name in (("error", "reconstruction"), ("coherence_change", "reconstruction_coherence")):
        title = f"{canvas.titles[measure]} with no edit"
        if many:
            yield name, canvas.plot(table, "layer", measure, title, along="layer")
        elif table[measure].count():
            bars = alt.Chart().mark_bar(size=16, tooltip=canvas.tooltip(table, measure))
            bars = bars.encode(
                x=canvas.axis(alt.X, measure),
                y=alt.Y("name:N", title=None, sort=None),
                color=canvas.legend.colour(table, legend=None),
            )
            yield name, finish(layered([bars], table), title, canvas.scope, ROW * table.height)
