"""Charts with a row for each method: the leaderboard, and heat maps."""

from typing import Any

import altair as alt
import polars as pl

from interv.analysis.conditions import ENTRY
from interv.report import words as say
from interv.report.charts.canvas import ROW, Canvas, Drawn, bounded
from interv.report.style import INK, Chart, finish, layered

CELL_WIDTH, CELL_HEIGHT = 56, 32
LEVEL_LETTERS = 30  # that fit across the narrowest heat map
PLAIN: dict[str, Any] = {"ticks": False, "domain": False, "labelPadding": 6}
# A long name's details go on a second line, so that a heat map's rows stay readable on a phone.
_BREAK = "indexof(datum.value, ' (')"
TWO_LINES: dict[str, Any] = {
    "labelExpr": f"{_BREAK} < 0 ? datum.value : "
    f"[slice(datum.value, 0, {_BREAK}), slice(datum.value, {_BREAK} + 1)]",
    "labelOffset": {"condition": {"test": f"{_BREAK} >= 0", "value": -6}, "value": 0},
    "labelLineHeight": 13,
}


def leaderboard(whole: Canvas) -> Drawn:
    rate = "coherent_success"
    for prefix, canvas, table in whole.each_goal(whole.results.ranking.headlines):
        table = canvas.named(bounded(table, rate, "success"))
        base = alt.Chart().encode(
            y=alt.Y("name:N", title=None, sort=None, axis=alt.Axis(**PLAIN)),
            color=canvas.legend.colour(table, legend=None),
        )
        points = base.mark_point(
            filled=True, size=alt.ExprRef("dot"), opacity=1, tooltip=canvas.tooltip(table)
        )
        bars = base.mark_rule(strokeWidth=2).encode(x=f"{rate}_low:Q", x2=f"{rate}_high:Q")
        chart = layered([points.encode(x=canvas.axis(alt.X, rate, table)), bars], table)
        scope = f"{canvas.scope}, 95% intervals"
        yield f"{prefix}leaderboard", finish(chart, canvas.rate, scope, ROW * table.height, 420)


def _heat_map(canvas: Canvas, table: pl.DataFrame, x: str, value: str, scale: alt.Scale, title: str) -> Chart:
    labels = table[x].unique()
    angle = 0 if len(labels) * max(map(len, labels)) <= LEVEL_LETTERS else -35
    base = alt.Chart().encode(
        x=alt.X(f"{x}:N", title=None, sort=None, axis=alt.Axis(orient="top", labelAngle=angle, **PLAIN)),
        y=alt.Y("row:N", title=None, sort=None, axis=alt.Axis(**PLAIN | TWO_LINES)),
    )
    cells = base.mark_rect(stroke="white", strokeWidth=2, tooltip=canvas.tooltip(table, x, value))
    ink = alt.condition(f"abs(datum.{value}) > 0.55", alt.value("white"), alt.value(INK))
    layers = [
        cells.encode(alt.Color(f"{value}:Q", scale=scale, legend=None)),
        base.mark_text(aria=False).encode(text="text:N", color=ink),
    ]
    shown = table.filter("best")
    size = CELL_HEIGHT * shown["row"].n_unique(), max(CELL_WIDTH * shown[x].n_unique(), 240)
    return finish(layered(layers, table), title, canvas.scope, *size)


def topics(canvas: Canvas) -> Drawn:
    results, rate = canvas.results, "coherent_success"
    title = f"{canvas.rate} by {canvas.words.subject}"
    table = bounded(results.ranking.topics.filter(goal="promote"), rate, "success")
    if table.is_empty():
        title, rate = f"Highest raw success at any dose, by {canvas.words.subject}", "success"
        points = bounded(results.curves.drop_nulls("topic"), rate)
        table = points.filter((pl.col(rate).rank("ordinal", descending=True) == 1).over(*ENTRY, "topic"))
    kept = pl.col(
        *ENTRY, "layer", "method", "role", "schedule", "topic", "^(doses?|headline)$", f"^{rate}.*$"
    )
    table = pl.concat([table.select(kept), results.baseline.select(kept)], how="diagonal")
    table = canvas.named(table).with_columns(
        text=pl.Series(map(say.percent, table[rate]), dtype=pl.String),
        best=pl.col("best") | (pl.col("method") == "clean"),
    )
    unfit = results.skipped.filter(pl.col("reason").str.starts_with("not applicable"))
    absent = (
        table.select("series", "site", "layer", "method", "role", "schedule", "name", "best")
        .unique(maintain_order=True)
        .join(unfit.select("method", "topic").unique(maintain_order=True), on="method", maintain_order="left")
        .join(table, on=["series", "topic"], how="anti", maintain_order="left")
        .with_columns(text=pl.lit("n/a"))
    )
    table = pl.concat([table, absent], how="diagonal_relaxed").with_columns(row="series")
    scale = alt.Scale(domain=[0, 1], range=["#f4f2f9", "#46268c"], interpolate="lab")
    yield "topics", _heat_map(canvas, table, "topic", rate, scale, title)


def similarity(canvas: Canvas) -> Drawn:
    results, table = canvas.results, canvas.results.tables["similarity"]
    # One layer is drawn: of those with the most methods, the leader's.
    leader = results.best_layers["site"].drop_nulls().first()
    sizes = table.group_by("layer", "site").agg(pl.col("series").n_unique())
    site = sizes.sort("series", pl.col("site").eq_missing(leader), "layer", "site")["site"][-1]
    order = pl.Enum(results.summary["series"].unique(maintain_order=True))
    table = table.sort(
        pl.col("component") != "block", "component", pl.col("series").cast(order), pl.col("other").cast(order)
    ).drop("topics")
    name = pl.format("{}, {}", "series", "site")
    text = pl.Series([say.number(cosine) for cosine in table["cosine"]])
    # A pair belongs to a schedule only if both of its series do.
    schedules = dict(results.summary.select("series", "schedule").unique().rows())
    first, second = (pl.col(column).replace_strict(schedules) for column in ("series", "other"))
    schedule = pl.when(first == second).then(first).otherwise(pl.format("{} and {}", first, second))
    table = table.with_columns(row=name, name=name, text=text, schedule=schedule, best=pl.col("site") == site)
    scale = alt.Scale(domain=[-1, 1], scheme="purpleorange", reverse=True)
    title = "Cosine between edit directions"
    yield "similarity", _heat_map(canvas, table, "other", "cosine", scale, title)
