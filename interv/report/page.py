"""One HTML file with everything in it: data, charts, and the JavaScript that draws them."""

import json
from functools import cache
from typing import Any

import altair as alt
import jinja2
import polars as pl
import vl_convert
from markupsafe import Markup

from interv.analysis import Results, wording
from interv.analysis.conditions import ENTRY
from interv.report import comparison, style
from interv.report.charts import charts
from interv.report.explorer import clipped, explorer

PAGE_BYTES = 11_000_000  # for data: the explorer's texts get what the charts leave
LEAST_TEXT_BYTES = 500_000
EXAMPLE_CHARACTERS = 600
MOST_ROWS = 200  # of a table on the page; exports have them all


@cache
def _vega() -> str:
    version = ".".join(alt.SCHEMA_VERSION.split(".")[:2])
    return vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;", version)


def _json(value: Any) -> str:
    """JSON that can't close its script element, or open a comment in it."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False).replace(
        "<", "\\u003c"
    )


def _columns(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Rows as columns, with each distinct value of a repetitive column written once."""
    packed: dict[str, Any] = {}
    for key in rows[0] if rows else ():
        values = [row[key] for row in rows]
        places = {value: place for place, value in enumerate(dict.fromkeys(values))}
        repetitive = 4 * len(places) < len(values)
        packed[key] = (
            {"values": list(places), "at": [places[v] for v in values]} if repetitive else {"values": values}
        )
    return packed


def _packed(table: pl.DataFrame) -> dict[str, Any]:
    return _columns(style.rounded(table).to_dicts())


def _spec(chart: style.Chart, datasets: dict[str, Any]) -> dict[str, Any]:
    """The chart's specification. Its data moves to `datasets`, where charts that share it find one copy."""
    spec = chart.to_dict(validate=False)
    for key, rows in spec.pop("datasets").items():
        if key not in datasets:
            datasets[key] = _columns(json.loads(rows) if isinstance(rows, str) else rows)
        spec.setdefault("datasets", {})[key] = None
    return spec


def _examples(results: Results) -> dict[str, Any]:
    if "examples" not in results.tables:
        return {}
    table = results.best_layers.join(
        results.tables["examples"], on=ENTRY, nulls_equal=True, maintain_order="left_right"
    )
    return _packed(table.with_columns(clipped(text, EXAMPLE_CHARACTERS) for text in ("prompt", "text")))


def _opening(results: Results) -> dict[str, Any] | None:
    """The point at which the explorer opens: the first method's dose with the most coherent successes."""
    points = results.curves.filter(pl.col("topic").is_null(), role="method")
    points = results.best_layers.join(points, on=ENTRY, nulls_equal=True, maintain_order="left_right")
    points = points.filter(pl.col("series") == pl.col("series").first())
    points = points.sort("coherent_success", "success", descending=True, nulls_last=True, maintain_order=True)
    return next(points.select(*ENTRY, "dose").iter_rows(named=True), None)


def _data(runs: comparison.Runs, palette: dict[str, str]) -> dict[str, Any]:
    datasets: dict[str, Any] = {}
    compared = comparison.success_charts(runs) if len(runs) > 1 else {}
    page: dict[str, Any] = {
        "datasets": datasets,
        "colours": list(palette.items()),
        "compared": [_spec(chart, datasets) for chart in compared.values()],
        "runs": [
            {
                "charts": {key: _spec(chart, datasets) for key, chart in charts(run, palette).items()},
                "examples": _examples(run),
                "forms": [[topic, found.forms] for topic, found in run.info.topics.items()],
                "topics": sorted(run.summary["topic"].unique().sort(), key=str.casefold),
                "opening": _opening(run),
            }
            for run in runs.values()
        ],
    }
    left = max(PAGE_BYTES - len(_json(page).encode()), LEAST_TEXT_BYTES) // 2
    for shown, run in zip(page["runs"], runs.values(), strict=True):
        shown |= explorer(run, left // len(runs))
        shown["conditions"] = _packed(shown["conditions"])
    return page


def render(runs: comparison.Runs) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("interv.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    palette = comparison.palette(runs)
    data = _data(runs, palette)
    return environment.get_template("report.html").render(
        runs=runs,
        data=data,
        payload=Markup(_json(data)),
        vega=Markup(_vega()),
        palette=palette,
        comparison=comparison,
        say=wording,
        setting=lambda value: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False),
        most_rows=MOST_ROWS,
    )
