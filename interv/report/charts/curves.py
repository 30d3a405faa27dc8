"""Each measure along the doses, for promoting and for suppressing."""

from typing import Any

import altair as alt
import polars as pl

from interv.report.charts.canvas import BAND, Canvas, Drawn
from interv.report.style import INK, finish, layered


def _band(canvas: Canvas) -> list[alt.Chart]:
    """The mean coherence that the paper's measure accepts: at least the clean model's, less the budget."""
    if (clean := canvas.clean("coherence")).is_empty():
        return []
    ends = clean.with_columns((pl.col("coherence") - canvas.results.budget).clip(1), top=10)
    band = alt.Chart().mark_rect(color=BAND, opacity=0.7, aria=False)
    band = band.encode(y=canvas.axis(alt.Y, "coherence"), y2="top:Q")
    return [layered([band], ends), *canvas.level(clean)]


def _front(canvas: Canvas) -> alt.Chart:
    """Each schedule's Pareto front. It is of the points on show, so the chart itself works it out."""
    order: list[Any] = [alt.SortField("success", "descending"), alt.SortField("coherence", "descending")]
    return (
        alt.Chart()
        .transform_filter("datum.role !== 'control' && isValid(datum.coherence)")
        .transform_joinaggregate(most="max(n)", groupby=["schedule"])
        .transform_filter("datum.n === datum.most")
        .transform_window(top="max(coherence)", sort=order, frame=[None, 0], groupby=["schedule"])
        .transform_filter("datum.coherence >= datum.top")
        .mark_line(color=INK, opacity=0.14, strokeWidth=9, strokeCap="round", strokeJoin="round", aria=False)
        .encode(x=canvas.axis(alt.X, "success"), y=canvas.axis(alt.Y, "coherence"), detail="schedule:N")
    )


def _side_effects(canvas: Canvas, table: pl.DataFrame, effect: str, prefix: str = "") -> Drawn:
    """A text's effect is its coherent success, where that is known. An A/B item's is held to a KL budget."""
    budget = canvas.results.rows["kl_budget"][0]
    y = "coherent_success" if table["coherent_success"].count() and budget is None else effect
    behind = canvas.level(pl.DataFrame({"kl": [budget]}), "budget", upright=True)
    yield f"{prefix}kl", canvas.plot(table, "kl", y, f"{canvas.titles[y]} against KL", behind)
    behind = canvas.level(canvas.clean("accuracy"))
    title = f"Accuracy against {canvas.titles[effect].lower()}"
    yield f"{prefix}accuracy", canvas.plot(table, effect, "accuracy", title, behind)


def promotion(canvas: Canvas) -> Drawn:
    table = canvas.ladders(canvas.results.curves.select(pl.exclude("^coherence_change.*$")), "success")
    yield "doses", canvas.plot(table, "step", "coherent_success", f"{canvas.rate} at each dose")
    if table["coherence"].count():
        front = layered([_front(canvas), *canvas.marks(table, "success", "coherence")], table)
        key = "Green band: the mean coherence that the paper accepts. Wide grey line: the Pareto front."
        chart = alt.layer(*_band(canvas), front)
        yield "tradeoff", finish(chart, "Coherence against raw success", [canvas.scope, key])
    if table["first_word"].sum():
        title = "The topic as the first word, against raw success"
        yield "first_word", canvas.plot(table, "success", "first_word", title)
    behind = {
        "coherence": _band(canvas),
        "perplexity": canvas.level(canvas.clean("perplexity")),
    }
    for y in ("success", "coherence", "token_prob", "perplexity"):
        title = f"{'Token probability' if y == 'token_prob' else canvas.titles[y]} against edit distance"
        yield y, canvas.plot(table, "edit_distance", y, title, behind.get(y, ()))
    yield from _side_effects(canvas, table, "success")


def suppression(whole: Canvas) -> Drawn:
    canvas = whole.for_goal("suppress")
    table = canvas.ladders(canvas.results.suppression, "removed")
    title = f"{canvas.rate} at each dose"
    yield "suppression_doses", canvas.plot(table, "step", "coherent_success", title)
    # A gain in coherence is within the budget too, so the band runs to the chart's right edge.
    band = alt.Chart().mark_rect(color=BAND, opacity=0.7, aria=False)
    band = band.encode(x=canvas.axis(alt.X, "coherence_change"), x2=alt.value("width"))
    band = layered([band], pl.DataFrame({"coherence_change": [-canvas.results.budget]}))
    title = "Raw suppression against coherence"
    yield "suppression_coherence", canvas.plot(table, "coherence_change", "removed", title, [band])
    title = "Raw suppression against edit distance"
    yield "suppression", canvas.plot(table, "edit_distance", "removed", title)
    yield from _side_effects(canvas, table, "removed", "suppression_")
