"""A conversation's replies, one after another."""

import polars as pl

from interv.report.charts.canvas import Canvas, Drawn, bounded


def rounds(whole: Canvas) -> Drawn:
    table = whole.named(bounded(whole.results.rounds, "coherent_success", "success")).with_columns(
        pl.col("goal").fill_null("promote"),  # the clean model is drawn beside promotion
        reply=pl.col("round") + 1,
        n="texts",
    )
    for prefix, canvas, own in whole.each_goal(table):
        for name, y in ("rounds", "coherent_success"), ("rounds_coherence", "coherence"):
            under = " under suppression" if canvas.goal == "suppress" and y == "coherence" else ""
            title = f"{canvas.titles[y]}{under} in each reply"
            yield prefix + name, canvas.plot(own, "reply", y, title, along="reply")
