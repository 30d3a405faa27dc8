"""Several runs side by side. Their rows are never pooled, and those that can't be compared stand apart."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import combinations
from typing import Any

import altair as alt
import polars as pl

from interv.analysis import Results, across
from interv.analysis.conditions import BOARD, PAPER
from interv.report import comparable, exports, privacy, style
from interv.report import words as say
from interv.report.charts import charts
from interv.report.charts.canvas import MOVES, Canvas
from interv.report.finding import contenders
from interv.report.views import View, view
from interv.report.words import WORDS

Runs = dict[str, Results]
Obstacles = Callable[[Results, Results, list[str]], list[str]]
LONGEST_SETTING = 2000


def _told_apart(names: list[str], details: Iterable[object]) -> list[str]:
    return [
        f"{name} · {more}" if names.count(name) > 1 else name
        for name, more in zip(names, details, strict=True)
    ]


def named(runs: list[Results]) -> Runs:
    """Each run under its model's name, with its folder where that isn't enough."""
    models = list(map(privacy.hider(runs), (run.model for run in runs)))
    names = _told_apart(models, (run.stored.folders[0].resolve().name for run in runs))
    names = _told_apart(names, range(1, len(runs) + 1))
    return dict(zip(names, runs, strict=True))


def palette(runs: Runs) -> dict[str, str]:
    return style.colours(method for run in runs.values() for method in run.summary["method"].unique())


def words(runs: Runs) -> say.Words:
    first, *others = {WORDS[run.about] for run in runs.values()}
    return say.WORDS["either"] if others else first


def setting(value: Any) -> str:
    if value in (None, [], {}):
        return "not set"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= LONGEST_SETTING else text[:LONGEST_SETTING] + "…"


def finding(runs: Runs) -> str:
    parts, unled = [], []
    for title, run in runs.items():
        if rows := run.ranking.headlines.filter(goal="promote", schedule=PAPER).to_dicts():
            (top, *close), _ = contenders(run.ranking, rows)
            leads = (
                f"{say.name(top['series'], top['site'])} {'leads with' if rows[1:] else 'has'} "
                f"{say.percent(top['success'])} (95% interval {say.interval(top)})"
            )
            if close or not top["success"]:
                unled.append(title)
            else:
                parts.append(f"{leads} on {title}")
    if unled:
        parts.append(f"nothing that ran clearly leads on {say.listed(unled)}")
    if not parts:
        return f"{len(runs)} runs side by side: {say.listed(runs)}."
    rate = words(runs).rate()
    sentence = f"In {rate[0].lower() + rate[1:]}, {'; '.join(parts)}."
    if (apart := len(groups(runs))) > 1:
        return f"{'These' if apart == len(runs) else 'Some of these'} runs can't be compared. {sentence}"
    return sentence


def _pairs(
    runs: Runs, obstacles: Obstacles = comparable.obstacles
) -> Iterator[tuple[str, str, list[str], list[str]]]:
    """Each two runs, the settings in which they differ, and what forbids comparing them."""
    settings = {title: comparable.settings(run) for title, run in runs.items()}
    for first, second in combinations(runs, 2):
        differences = comparable.differing([settings[first], settings[second]])
        yield first, second, differences, obstacles(runs[first], runs[second], differences)


def groups(runs: Runs, obstacles: Obstacles = comparable.obstacles) -> list[list[str]]:
    """The runs, in groups within which any two may be compared. Only a group shares a table or a scale."""
    apart = {(first, second) for first, second, _, found in _pairs(runs, obstacles) if found}
    found: list[list[str]] = []
    for title in runs:
        fitting = [group for group in found if not any((other, title) in apart for other in group)]
        if fitting:
            fitting[0].append(title)
        else:
            found.append([title])
    return found


def _warnings(runs: Runs, title: str) -> dict[str, pl.Expr]:
    """Columns for a run's rows, so that a saved table says which others they can't be held against."""
    reasons = {
        second if first == title else first: "; ".join(obstacles)
        for first, second, _, obstacles in _pairs(runs)
        if obstacles and title in (first, second)
    }
    warning = " ".join(f"Can't be compared with {other}: {why}." for other, why in reasons.items())
    return {"not_comparable_with": pl.lit(", ".join(reasons)), "warning": pl.lit(warning)}


def verdicts(runs: Runs) -> list[str]:
    found = []
    for first, second, differences, obstacles in _pairs(runs):
        if obstacles:
            found.append(f"{first} and {second} can't be compared: {'; '.join(obstacles)}.")
            continue
        sentence = f"{first} and {second} may be compared, on the prompts that they share."
        if any(name.startswith("doses of ") for name in differences):
            sentence += " They tried different doses, which may explain a gap."
        found.append(sentence)
    found += [f"{title} is incomplete." for title, run in runs.items() if run.incomplete]
    if any(run.judge and run.judge.name == "builtin" for run in runs.values()):
        found.append("The builtin judge's scores can't be compared with the paper's.")
    return found


def tables(runs: Runs) -> dict[str, pl.DataFrame]:
    boards = (
        run.ranking.headlines.select(pl.lit(title).alias("run"), pl.all(), **_warnings(runs, title))
        for title, run in runs.items()
    )
    gaps = [
        across.gaps(runs[first], runs[second]).with_columns(run=pl.lit(first), other_run=pl.lit(second))
        for first, second, _, obstacles in _pairs(runs)
        if not obstacles
    ]
    hide, settings = privacy.hider(runs.values()), [comparable.settings(run) for run in runs.values()]
    differences = [
        [name, *(setting(privacy.changed(own[name], hide)) if name in own else "–" for own in settings)]
        for name in comparable.differing(settings)
    ]
    found = {
        "comparison": pl.concat(boards),
        "across": pl.concat(gaps or [pl.DataFrame()]),
        "settings": pl.DataFrame(differences, dict.fromkeys(["Setting", *runs], pl.String), orient="row"),
    }
    return {name: table for name, table in found.items() if table.height}


def views(runs: Runs) -> dict[str, View]:
    found, boards, every = {}, [], tables(runs)
    if "settings" in every:
        found["settings"] = View("settings", every["settings"], every["settings"])
    if "across" in every:
        found["across"] = view("across", every["across"], words(runs), "difference")
    if "comparison" in every:
        table = every["comparison"].with_columns(place=pl.col("run").cast(pl.Enum(list(runs))).to_physical())
        table = table.with_row_index().sort(pl.col("index").min().over("series"), "index").drop("index")
        for group in groups(runs):
            for board in table.filter(pl.col("run").is_in(group)).partition_by(BOARD):
                # Bars invite a comparison, so a run that stands alone gets none.
                bar = "success" if len(group) > 1 else None
                boards.append(view("comparison", board, words(runs), bar))
    return found | {f"comparison_{place}": board for place, board in enumerate(boards)}


def success_charts(runs: Runs) -> dict[str, style.Chart]:
    """Raw success against edit distance, on the same axes, for the most runs that may share them."""
    points = {
        title: runs[title].at_best_layers(runs[title].curves).filter(pl.col("topic").is_null(), MOVES)
        for title in max(groups(runs, comparable.raw_obstacles), key=len)
    }
    points = {title: table for title, table in points.items() if table.height}
    if len(points) < 2:
        return {}
    widest, found = pl.concat(points.values())["edit_distance"].max(), {}
    for title, table in points.items():
        place, canvas = list(runs).index(title), Canvas(runs[title], palette(runs))
        table = canvas.ladders(table, "success").with_columns(place=place)
        x = canvas.axis(alt.X, "edit_distance").scale(domain=[0, widest], nice=True)
        marks = [mark.encode(x=x) for mark in canvas.marks(table, "edit_distance", "success")]
        scope = f"{title}: {say.listed(runs[title].info.topics)}"
        chart = style.finish(style.layered(marks, table), "Raw success against edit distance", scope)
        found[f"success-{_slug(place, title)}"] = chart
    return found


def _slug(place: int, title: str) -> str:
    return f"{place + 1}-" + re.sub(r"\W+", "-", title).strip("-")[-80:]


def files(runs: Runs, formats: list[str], width: int) -> Iterator[tuple[str, bytes]]:
    """The comparison at the top of a folder, and each run's own files in a folder under it."""
    hide = privacy.hider(runs.values())
    yield from exports.files(tables(runs), success_charts(runs), words(runs), formats, width, hide)
    for place, (title, run) in enumerate(runs.items()):
        own = exports.files(run.tables, charts(run, palette(runs)), WORDS[run.about], formats, width, hide)
        yield from ((f"{_slug(place, title)}/{name}", content) for name, content in own)
