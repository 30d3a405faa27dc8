"""One HTML file with everything in it: data, charts, and the JavaScript that draws them."""

import json
import shlex
from functools import cache
from typing import Any

import altair as alt
import jinja2
import polars as pl
import vl_convert
from markupsafe import Markup

from interv.analysis import Results
from interv.analysis.conditions import ENTRY
from interv.report import comparison, formats, glossary, privacy, style
from interv.report import words as say
from interv.report.charts import charts
from interv.report.explorer import clipped, explorer
from interv.report.finding import finding
from interv.report.menus import menus
from interv.report.notes import notes, suppression_prompts
from interv.report.overwrite import subject
from interv.report.views import View, views
from interv.report.words import WORDS

PAGE_BYTES = 12_000_000  # for data: the explorer's texts get a share of what the charts and tables leave
LEAST_TEXT_BYTES = 500_000
EXAMPLE_CHARACTERS = 600_000  # in all
MOST_ROWS = 200  # of a list, or of a table that scripts haven't filled


@cache
def _vega() -> str:
    version = ".".join(alt.SCHEMA_VERSION.split(".")[:2])
    return vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;", version)


def _json(value: Any) -> str:
    """JSON that can't close its script element, or open a comment in it."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False).replace(
        "<", "\\u003c"
    )


def _columns(columns: dict[str, list[Any]]) -> list[Any]:
    """A repetitive column has each distinct value written once, and then their places."""
    packed: list[Any] = []
    for key, values in columns.items():
        places = {value: place for place, value in enumerate(dict.fromkeys(values))}
        if 2 * len(places) < len(values):
            packed.append([key, list(places), [places[value] for value in values]])
        else:
            packed.append([key, values])
    return packed


def _packed(table: pl.DataFrame) -> list[Any]:
    return _columns(style.rounded(table).to_dict(as_series=False))


def _spec(chart: style.Chart, datasets: dict[str, Any]) -> dict[str, Any]:
    """The chart's specification. Its data moves to `datasets`, where charts that share it find one copy."""
    spec = chart.to_dict(validate=False)
    for key, rows in spec.pop("datasets").items():
        if key not in datasets:
            rows = json.loads(rows) if isinstance(rows, str) else rows
            datasets[key] = _columns({name: [row[name] for row in rows] for name in rows[0]})
        spec.setdefault("datasets", {})[key] = None
    return spec


def _tables(tables: dict[str, View]) -> dict[str, Any]:
    return {
        name: {"figures": _packed(t.figures), "cells": _packed(t.cells), "bar": t.bar}
        | {"alignment": formats.alignment(t.cells), "saved": t.saved(), "opens": t.opens}
        for name, t in tables.items()
    }


def _examples(results: Results) -> list[Any]:
    if "examples" not in results.tables:
        return []
    table = results.marking_best(results.tables["examples"])
    length = min(max(EXAMPLE_CHARACTERS // table.height, 40), 600)
    return _packed(table.with_columns(clipped(text, length) for text in ("prompt", "text")))


def _opening(results: Results) -> dict[str, Any] | None:
    """Whose texts the page shows first: the first method's on the leaderboard, or at its best dose."""
    found = results.ranking.headlines if "leaderboard" in results.tables else results.pooled_doses
    found = found.sort(pl.col("role") != "method", maintain_order=True)
    if found.is_empty():
        return None
    row = found.select(*ENTRY, "^dose$").row(0, named=True)
    return row | {"name": say.name(row["series"], row["site"])}


def _reproduce(results: Results) -> str:
    names, out = (
        [folder.resolve().name for folder in results.stored.folders],
        results.info.settings.get("out"),
    )
    folders = names if results.info.shard else [str(out or f"runs/{names[0]}")]
    return f"{results.info.command}\ninterv report {shlex.join(folders)} --budget {results.budget:g}"


def _run(results: Results, palette: dict[str, str], datasets: dict[str, Any]) -> dict[str, Any]:
    return {
        "charts": {key: _spec(chart, datasets) for key, chart in charts(results, palette).items()},
        "examples": _examples(results),
        "forms": [[topic, found.forms] for topic, found in results.info.topics.items()],
        "methods": list(glossary.methods(results).items()),
        "menus": menus(results),
        "model": results.model,
        "opening": _opening(results),
        "topics": say.listed(results.info.topics),
        "words": WORDS[results.about]._asdict() | {"subject": WORDS[results.about].subject},
    }


def render(runs: comparison.Runs) -> str:
    hide, palette = privacy.hider(runs.values()), comparison.palette(runs)
    several, datasets = len(runs) > 1, dict[str, Any]()
    tables, compared = [views(run) for run in runs.values()], comparison.views(runs) if several else {}
    drawn = comparison.success_charts(runs) if several else {}
    data = {
        "runs": [
            _run(run, palette, datasets) | {"tables": _tables(own)}
            for run, own in zip(runs.values(), tables, strict=True)
        ],
        "charts": {key: _spec(chart, datasets) for key, chart in drawn.items()},
        "tables": _tables(compared),
        "datasets": datasets,
        "colours": list(palette.items()),
        "latex": list(formats.LATEX.items()),
    }
    left = max((PAGE_BYTES - len(_json(data).encode())) // 2, LEAST_TEXT_BYTES)
    page: dict[str, Any] = privacy.changed(data, hide)
    for shown, run in zip(page["runs"], runs.values(), strict=True):
        shown |= explorer(run, left // len(runs))
        shown |= {name: privacy.changed(_packed(shown[name]), hide) for name in ("conditions", "sets")}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("interv.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: hide(value) if type(value) is str else value,
    )
    environment.filters["as_written"] = Markup.escape  # a prompt or a reply, whose paths aren't the run's
    return environment.get_template("report.html").render(
        runs=runs,
        data=page,
        views=tables,
        compared=compared,
        subject=subject(runs.values()),
        payload=Markup(_json(page)),
        vega=Markup(_vega()),
        comparison=comparison,
        glossary=glossary,
        reproduce=_reproduce,
        finding=finding,
        notes=notes,
        suppression_prompts=suppression_prompts,
        say=say,
        setting=lambda value: comparison.setting(privacy.changed(value, hide)),
        most_rows=MOST_ROWS,
    )
