"""What all charts share: a colour for each method, the theme, and how they hold their data."""

from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import Any

import altair as alt
import polars as pl

from interv.report.menus import shown_first

Chart = alt.Chart | alt.LayerChart | alt.FacetChart

# Okabe and Ito's colour-blind-safe palette for the paper's methods, and greys for what they are held against.
COLOURS = {
    "logit-lens": "#0072B2",
    "tuned-lens": "#56B4E9",
    "jacobian-lens": "#004488",
    "sae": "#009E73",
    "probe": "#CC79A7",
    "steering": "#E69F00",
    "reft-r1": "#D55E00",
    "vector": "#882255",
    "pca": "#999933",
    "ablation": "#44AA99",
    "clamp": "#661100",
    "cap": "#997700",
    "iti": "#EE3377",
    "preference": "#332288",
    "prompting": "#000000",
    "logit-bias": "#666666",
    "random": "#AAAAAA",
    "clean": "#8C959F",
}
SPARE_COLOURS = ("#AA4499", "#117733", "#CC6677", "#6699CC")  # from Paul Tol's palettes
SHAPES = ("circle", "square", "triangle-up", "cross", "triangle-down", "triangle-right", "triangle-left")
BASELINE_SHAPES = {"prompting": "diamond", "clean": "cross"}
INK, MUTED, GRID = "#1b1f24", "#57606a", "#e8eaed"
FONT = "Helvetica Neue, Helvetica, Arial, Liberation Sans, sans-serif"
WIDTH, HEIGHT = 560, 320
DOT = 110  # a point's area

THEME: dict[str, Any] = {
    "font": FONT,
    "view": {"stroke": None},
    "title": {"anchor": "start", "fontSize": 15, "color": INK, "subtitleColor": MUTED, "offset": 12},
    "axis": {
        **{"labelFontSize": 12, "labelColor": MUTED, "titleFontSize": 12, "titleColor": INK},
        **{"titleFontWeight": "normal", "titlePadding": 8, "labelLimit": 260},
        **{"gridColor": GRID, "domainColor": "#c4c9cf", "tickColor": "#c4c9cf"},
    },
    "axisQuantitative": {"tickCount": 6},
    "legend": {
        "labelFontSize": 12,
        "labelLimit": 320,
        "titleFontWeight": "normal",
        "symbolOpacity": 1,
        "symbolSize": 90,
    },
    "text": {"fontSize": 12},
}


def colours(methods: Iterable[str]) -> dict[str, str]:
    own = sorted(set(methods) - set(COLOURS))
    return COLOURS | dict(zip(own, cycle(SPARE_COLOURS), strict=False))


def rounded(table: pl.DataFrame) -> pl.DataFrame:
    floats = pl.col(pl.Float64)
    return table.with_columns(pl.when(floats.is_finite()).then(floats.round_sig_figs(5)))


def layered(layers: Sequence[alt.Chart], table: pl.DataFrame) -> Any:
    """A chart of the rows that are `on_show`. It holds the others too, for the page's menus to choose from.

    The data is JSON text, since Altair holds a frame to 5,000 rows and copies a list of rows at every step.
    """
    rows = rounded(table.with_columns(on_show=shown_first(table))).write_json()
    data: Any = {"values": rows, "format": {"type": "json"}}
    return alt.layer(*layers, data=data).transform_filter("datum.on_show")


class Legend:
    """A method's colour is fixed. Its variants differ by shape."""

    def __init__(self, summary: pl.DataFrame, palette: dict[str, str]) -> None:
        self.palette = palette
        edits = pl.col("goal").is_not_null().any().over("series")
        found = summary.with_columns(edits=edits)
        variant = pl.int_range(pl.len()).over("method", "edits")
        self.series = found.unique("series", maintain_order=True).select(
            "series", "method", "role", variant=variant
        )

    def _scale(self, table: pl.DataFrame, values: Any) -> alt.Scale:
        shown = self.series.filter(pl.col("series").is_in(table["series"].implode())).to_dicts()
        return alt.Scale(domain=[row["series"] for row in shown], range=[values(row) for row in shown])

    def colour(self, table: pl.DataFrame, **options: Any) -> alt.Color:
        scale = self._scale(table, lambda row: self.palette[row["method"]])
        return alt.Color("series:N", scale=scale, title=None, **options)

    def shape(self, table: pl.DataFrame) -> alt.Shape:
        def shape(row: dict[str, Any]) -> str:
            return BASELINE_SHAPES.get(row["method"], SHAPES[row["variant"] % len(SHAPES)])

        return alt.Shape("series:N", scale=self._scale(table, shape), title=None)


def finish(
    chart: Any, title: str, subtitle: str | list[str], rows: int | None = None, width: int = WIDTH
) -> Chart:
    """`rows` is the height of a chart whose rows are named."""
    return chart.properties(
        title=alt.Title(title, subtitle=subtitle),
        width=width,
        height=rows or HEIGHT,
        params=[alt.VariableParameter(name="dot", value=DOT)],
        config=THEME,
        usermeta={"rows": rows is not None},
    )
