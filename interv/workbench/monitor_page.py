"""What `monitor` found, as coloured text for a terminal or a page, or as a file of rows."""

import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from interv._util.files import FORCE
from interv.errors import InputError
from interv.interventions.files import check_writable
from interv.interventions.origin import without_path
from interv.report import formats, overwrite
from interv.report.words import number

MOST_TOKENS = 100_000  # on a page
FULL = 2.0  # the level at which a colour is at its strongest
_TOWARD, _AWAY = (240, 112, 32), (64, 144, 232)
_TITLE = "<title>Monitor: "


class Turn(NamedTuple):
    is_template: bool
    heading: str
    figure: str
    colour: str
    tokens: list[tuple[str, str, str]]  # each one's text, colour and figure


class Direction(NamedTuple):
    title: str
    scale: str
    turns: list[Turn]


def directions(rows: pl.DataFrame, most_tokens: int, template: bool = False) -> Iterator[Direction]:
    """Each direction's reading of the first texts, and with `template` of the tokens between their turns."""
    several = rows["text"].n_unique() > 1
    for own in rows.partition_by("direction"):
        if own["level"].count():
            own = own.with_columns(value="level", whole="turn_level")
            paint, scale = partial(colour), "Its negatives average 0, and its positives 1."
        else:
            read = pl.when(pl.col("position") > 0).then("projection")
            own = own.with_columns(value=read, whole="turn_projection")
            centre, spread = own.select(read.mean(), spread=read.std()).row(0)
            paint = partial(colour, centre=centre, spread=spread)
            scale = "It has no scale: figures are projections, and colours compare these tokens alone."
        title = "{topic}: {method} at layer {layer}".format(**own.row(0, named=True))
        own = own.filter(pl.col("text") <= own["text"].head(most_tokens).max())
        own = own if template else own.drop_nulls("turn")
        runs = own.group_by(pl.struct("text", "turn").rle_id().alias("run"), maintain_order=True)
        yield Direction(title, scale, [_turn(tokens, paint, several) for _, tokens in runs])


def _turn(tokens: pl.DataFrame, paint: Callable[[float | None], str], with_line: bool) -> Turn:
    first = tokens.row(0, named=True)
    is_template, whole = first["turn"] is None, first["whole"]
    heading = [f"line {first['line']}" if with_line else None, "template" if is_template else first["role"]]
    shown = [(token, paint(value), number(value)) for token, value in tokens.select("token", "value").rows()]
    figure = "" if whole is None else number(whole)
    return Turn(is_template, ", ".join(filter(None, heading)), figure, paint(whole), shown)


def colour(value: float | None, centre: float | None = 0, spread: float | None = 1) -> str:
    """White at the centre, orange above it and blue below. Black text can be read on each."""
    share = 0 if value is None or not spread else (value - (centre or 0)) / spread / FULL
    ends = _TOWARD if share > 0 else _AWAY
    return "#" + "".join(f"{round(255 + (end - 255) * min(1, abs(share))):02x}" for end in ends)


def checked_path(path: Path, force: bool) -> Path:
    """Only a page that `monitor` wrote is replaced without `force`."""
    if path.suffix.lower() not in (".html", ".htm", ".csv", ".parquet"):
        raise InputError(f"--out must end in .html, .csv or .parquet, not {path.name!r}.")
    check_writable(path.parent)
    with suppress(OSError), path.open("rb") as file:
        if not force and _TITLE.encode() not in file.read(1000):
            raise InputError(f"{path} exists, and isn't a page that monitor wrote. {FORCE}")
    return path


def write(path: Path, rows: pl.DataFrame, model: str) -> None:
    if path.suffix.lower() == ".parquet":
        rows.write_parquet(file := io.BytesIO())
        overwrite.write(path, file.getvalue())
    else:
        overwrite.write(path, formats.csv(rows) if path.suffix.lower() == ".csv" else _page(rows, model))


def left_out(rows: pl.DataFrame, most_tokens: int) -> int:
    """How many texts `directions` doesn't show."""
    texts: Any = rows.filter(direction=0)["text"]
    return texts.max() - texts.head(most_tokens).max()


def _page(rows: pl.DataFrame, model: str) -> str:
    from jinja2 import Environment, PackageLoader

    templates = Environment(loader=PackageLoader("interv.workbench", "."), autoescape=True, trim_blocks=True)
    most = MOST_TOKENS // rows["direction"].n_unique()
    return templates.get_template("monitor.html").render(
        model=without_path(model),
        directions=list(directions(rows, most, template=True)),
        left_out=left_out(rows, most),
        legend=[(number(level, ".0f"), colour(level)) for level in (-2, -1, 0, 1, 2)],
    )
