"""Several runs side by side. Their rows are never pooled, and each judge's scores stand apart."""

import re
from collections import Counter
from pathlib import Path

import altair as alt
import polars as pl

from interv.analysis import Results, wording
from interv.analysis.conditions import PAPER
from interv.analysis.finding import contenders
from interv.report import charts, exports, style

Runs = dict[str, Results]


def named(runs: list[Results]) -> Runs:
    """Each run under its model's name, with its folder where that isn't enough."""
    names = [run.model for run in runs]
    for more in (lambda _, run: run.stored.folders[0].resolve().name, lambda place, _: place + 1):
        taken = Counter(names)
        names = [
            f"{known} · {more(place, run)}" if taken[known] > 1 else known
            for place, (known, run) in enumerate(zip(names, runs, strict=True))
        ]
    return dict(zip(names, runs, strict=True))


def palette(runs: Runs) -> dict[str, str]:
    return style.colours(method for run in runs.values() for method in run.summary["method"].unique())


def leaderboard(runs: Runs) -> pl.DataFrame:
    return pl.concat(
        run.ranking.best_layers.select(pl.lit(title).alias("run"), pl.all()) for title, run in runs.items()
    )


def finding(runs: Runs) -> str:
    parts = []
    for title, run in runs.items():
        if rows := run.ranking.best_layers.filter(goal="promote", schedule=PAPER).to_dicts():
            (top, *close), _ = contenders(run.ranking, rows)
            leads = (
                f"{wording.name(top['series'], top['site'])} {'leads with' if rows[1:] else 'has'} "
                f"{wording.percent(top['success'])} (95% interval {wording.interval(top)})"
            )
            parts.append(f"{'no method clearly leads' if close or not top['success'] else leads} on {title}")
    if not parts:
        return f"{len(runs)} runs side by side: {wording.listed(runs)}."
    return f"In coherent success, {'; '.join(parts)}."


def notes(runs: Runs) -> list[str]:
    found = []
    if len({run.judge.id for run in runs.values() if run.judge}) > 1:
        found.append(
            "These runs have different judges. A point of coherence means something else to each, so their "
            "leaderboards stand in separate tables and can't be compared."
        )
    ordinary = [run.rows.filter(~pl.col("inviting")) for run in runs.values()]
    for noun, column in ("topics", "topic"), ("prompts", "prompt_id"):
        if len({frozenset(rows[column].unique()) for rows in ordinary}) > 1:
            found.append(f"These runs have different {noun}, which may explain a gap between them.")
    if any(run.judge and run.judge.name == "builtin" for run in runs.values()):
        found.append("The builtin judge's scores can't be compared with the paper's.")
    for title, run in runs.items():
        if run.ranking.leaderboard.is_empty():
            found.append(f"{title} has no leaderboard.")
        if run.incomplete:
            found.append(f"{title} is incomplete.")
    return found


def success_charts(runs: Runs) -> dict[str, style.Chart]:
    """Raw success against edit distance for each run, on the same axes. It involves no judge."""
    colours = palette(runs)
    points = {
        title: run.at_best_layers(run.curves).filter(pl.col("topic").is_null(), charts.MOVES)
        for title, run in runs.items()
    }
    widest = pl.concat(points.values())["edit_distance"].max()
    found = {}
    for title, table in points.items():
        if not table.is_empty():
            table = charts.plottable(runs[title], table)
            layers = charts.lines(
                table, style.Legend(runs[title].summary, colours), "edit_distance", "success"
            )
            x = charts.axis(alt.X, "edit_distance").scale(domain=[0, widest], nice=True)
            chart = alt.layer(*(layer.encode(x=x) for layer in layers), data=style.data(table))
            found[title] = style.finish(chart, title, "Raw success against edit distance")
    return found


def _slug(place: int, title: str) -> str:
    return f"{place}-" + re.sub(r"\W+", "-", title).strip("-")[-80:]


def export(runs: Runs, folder: Path, formats: list[str]) -> None:
    """The comparison at the top of `folder`, and each run's own files in a folder under it."""
    board = leaderboard(runs)
    slugs = {title: _slug(place, title) for place, title in enumerate(runs, 1)}
    drawn = {f"success-{slugs[title]}": chart for title, chart in success_charts(runs).items()}
    exports.export({} if board.is_empty() else {"comparison": board}, drawn, folder, formats)
    for title, run in runs.items():
        exports.export(run.tables, charts.charts(run, palette(runs)), folder / slugs[title], formats)
