"""Charts and tables as files that fit a paper."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import polars as pl

from interv.errors import InputError, suggest
from interv.report import formats
from interv.report.privacy import Hide, changed, without_paths
from interv.report.tables import saved_names, shown
from interv.report.words import Words

if TYPE_CHECKING:
    from interv.report.style import Chart

DEFAULT_FORMATS = ("svg", "csv")
CHART_FORMATS, TABLE_FORMATS = ("svg", "png", "pdf"), ("csv", "md", "tex")
SPELLINGS = {"markdown": "md", "latex": "tex"}
WIDTHS = {"column": 234, "page": 486}  # in points: 3.25 and 6.75 inches, as in a paper of two columns
PNG_DPI = 300
FONT_SIZE = 8
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def check_formats(given: Iterable[str]) -> list[str]:
    known = [*CHART_FORMATS, *TABLE_FORMATS]
    words = ",".join([given] if isinstance(given, str) else given).lower().replace(",", " ").split()
    names = [SPELLINGS.get(word.lstrip("."), word.lstrip(".")) for word in words]
    for name in names or [""]:
        if name not in (*known, "all"):
            raise InputError(f"Unknown format {name!r}.{suggest(name, known)} Use {', '.join(known)} or all.")
    return known if "all" in names else list(dict.fromkeys(names))


def check_width(width: str) -> int:
    if width not in WIDTHS:
        raise InputError(f"--width can't be {width!r}. Give {' or '.join(WIDTHS)}.")
    return WIDTHS[width]


def _for_paper(chart: "Chart", width: int, hide: Hide) -> dict[str, Any]:
    """At its printed size, with a paper's type, and with no title: the paper's caption is that."""
    spec = chart.to_dict(validate=False)
    del spec["title"]
    datasets = {
        key: json.loads(rows) if isinstance(rows, str) else rows for key, rows in spec["datasets"].items()
    }
    spec = changed(spec | {"datasets": datasets}, lambda text: _NOT_XML.sub("\ufffd", hide(text)))
    longest = max(len(row.get("series", "")) for rows in datasets.values() for row in rows)
    columns = max(int((width - 30) // (0.5 * FONT_SIZE * longest + 18)), 1)
    config, fonts = spec["config"], {"labelFontSize": FONT_SIZE, "titleFontSize": FONT_SIZE}
    config["axis"] |= fonts | {"labelLimit": 0.45 * width, "titlePadding": 4, "tickSize": 3}
    config["legend"] |= fonts | {"orient": "bottom", "direction": "horizontal", "columns": columns}
    config["legend"] |= {"symbolSize": 35, "offset": 6, "columnPadding": 6, "labelLimit": width - 50}
    config["text"] = {"fontSize": FONT_SIZE}
    spec["params"] = [{"name": "dot", "value": 30}]
    height = spec["height"] * (0.7 if spec["usermeta"]["rows"] else 0.45 if width < 300 else 0.6)
    return spec | {"width": width, "height": height, "autosize": {"type": "fit-x", "contains": "padding"}}


def _draw(spec: dict[str, Any], kind: str) -> bytes:
    import vl_convert

    svg = vl_convert.vegalite_to_svg(spec)
    if kind == "svg":  # its units are points
        return re.sub(
            r'width="([\d.]+)" height="([\d.]+)"', r'width="\1pt" height="\2pt"', svg, count=1
        ).encode()
    return vl_convert.svg_to_png(svg, ppi=PNG_DPI) if kind == "png" else vl_convert.svg_to_pdf(svg)


def files(
    tables: Mapping[str, pl.DataFrame],
    charts: "Mapping[str, Chart]",
    words: Words,
    kinds: list[str],
    width: int,
    hide: Hide,
) -> Iterator[tuple[str, bytes]]:
    """A CSV file has every column at full precision. Markdown and LaTeX are for reading."""
    tables = {name: without_paths(table, hide) for name, table in tables.items()}
    for kind in kinds:
        if kind in CHART_FORMATS:
            yield from (
                (f"{name}.{kind}", _draw(_for_paper(c, width, hide), kind)) for name, c in charts.items()
            )
            continue
        for name, table in tables.items():
            if kind == "csv":
                text = formats.csv(table.rename(saved_names(name), strict=False))
            else:
                text = {"md": formats.markdown, "tex": formats.latex}[kind](shown(name, table, words))
            yield f"{name}.{kind}", text.encode()
