"""Tables and charts as files. A prompt or a generation stays text in each format."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from interv._util.files import replacing
from interv.errors import InputError, RunError, suggest

if TYPE_CHECKING:
    from interv.report.style import Chart

DEFAULT_FORMATS = ("svg", "csv")
CHART_FORMATS = ("svg", "png", "pdf")
SPELLINGS = {"markdown": "md", "latex": "tex"}
PNG_SCALE = 2

_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a row's closing \\, these two would be read as its arguments.
    "[": "{[}",
    "*": "{*}",
    "α": r"$\alpha$",
}


def csv(table: pl.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return table.with_columns(pl.col(pl.String).str.replace(r"^(\s*[=+\-@]|[\t\r])", "'${1}")).write_csv()


def _cells(table: pl.DataFrame, escape: Callable[[str], str]) -> list[list[str]]:
    def cell(value: Any) -> str:
        if isinstance(value, str):
            return escape(re.sub(r"[\x00-\x1f\x7f\x85\u2028\u2029]+", " ", value))
        if isinstance(value, float):
            return f"{value:.0f}" if abs(value) >= 1000 else f"{value:z.3g}"
        return "" if value is None else str(value)

    return [[cell(value) for value in row] for row in (table.columns, *table.iter_rows())]


def markdown(table: pl.DataFrame) -> str:
    header, *rows = _cells(table, lambda text: re.sub(r"[\\`*_\[\]<>|&~$]|^\s*[=+@-]", _backslashed, text))
    rule = ["---:" if dtype.is_numeric() else "---" for dtype in table.dtypes]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))


def _backslashed(found: re.Match[str]) -> str:
    return "\\" + found[0].lstrip()


def latex(table: pl.DataFrame) -> str:
    """A tabular in the booktabs style."""
    cells = _cells(table, lambda text: text.translate(str.maketrans(_LATEX)))
    header, *rows = (" & ".join(row) + r" \\" for row in cells)
    columns = "".join("r" if dtype.is_numeric() else "l" for dtype in table.dtypes)
    body = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}", ""])


TABLE_FORMATS = {"csv": csv, "md": markdown, "tex": latex}


def check_formats(formats: Iterable[str]) -> list[str]:
    known = [*CHART_FORMATS, *TABLE_FORMATS]
    words = ",".join([formats] if isinstance(formats, str) else formats).lower().replace(",", " ").split()
    names = [SPELLINGS.get(word.lstrip("."), word.lstrip(".")) for word in words]
    for name in names or [""]:
        if name not in (*known, "all"):
            raise InputError(f"Unknown format {name!r}.{suggest(name, known)} Use {', '.join(known)} or all.")
    return known if "all" in names else list(dict.fromkeys(names))


def write(path: Path, content: str | bytes) -> Path:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as temporary:
            temporary.write_bytes(content.encode() if isinstance(content, str) else content)
    except (PermissionError, FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        raise InputError(f"Can't write {path}: {error.strerror}. Choose another place for it.") from error
    except OSError as error:
        raise RunError(f"Can't write {path}: {error.strerror}. The run's generations are safe.") from error
    return path


def _draw(spec: dict[str, Any], kind: str) -> str | bytes:
    import vl_convert

    if kind == "png":
        return vl_convert.vegalite_to_png(spec, scale=PNG_SCALE)
    return vl_convert.vegalite_to_svg(spec) if kind == "svg" else vl_convert.vegalite_to_pdf(spec)


def export(
    tables: Mapping[str, pl.DataFrame], charts: "Mapping[str, Chart]", folder: Path, formats: list[str]
) -> list[Path]:
    written = []
    for kind in formats:
        if kind in TABLE_FORMATS:
            files = ((name, TABLE_FORMATS[kind](table)) for name, table in tables.items())
            written += [write(folder / f"{name}.{kind}", content) for name, content in files]
        else:
            for name, chart in charts.items():
                written.append(write(folder / f"{name}.{kind}", _draw(chart.to_dict(validate=False), kind)))
    return written
