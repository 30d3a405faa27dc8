"""The files that `interv score` reads texts from, and writes to."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile

import polars as pl

from interv._util.files import replacing
from interv.data.tables import Layout, Row, Table, read_rows
from interv.errors import InputError, RunError
from interv.rating.agreement import SUMMARY
from interv.run import load
from interv.store.schema import SHOWN

_PLURALS = {"texts": "text", "prompts": "prompt"}


def read_texts(source: Path, also: Sequence[str] = ()) -> pl.DataFrame:
    """The rows of a run folder, or of a table with the columns `text` and `also`. Both have `prompt`.

    A text that is null or absent is null. A conversation's `prompt` is its last user turn.
    """
    if source.is_dir():
        rows = load(source).generations.with_columns(SHOWN)
    else:
        rows = _read_file(source, ["text", *also])
    if not rows["text"].count():
        raise InputError(f"{source} holds no texts. Add some rows, or give another file or run.")
    return rows


def _read_file(path: Path, required: Sequence[str]) -> pl.DataFrame:
    table = read_rows(path, Layout(required, aliases=_PLURALS, bare=["text"]))
    table.require(required)
    last = table.rows[-1].cells if table.rows else {}
    if last.get("text") == "" and any(SUMMARY.fullmatch(str(cell)) for cell in last.values()):
        where = table.where(table.rows[-1])
        raise InputError(f"{where} is a total, and would be scored as an empty text. Remove it.")
    return table.frame().with_columns(
        pl.Series("text", [table.string(row, "text") for row in table.rows], pl.String),
        pl.Series("prompt", [_prompt(table, row) for row in table.rows], pl.String),
    )


def _prompt(table: Table, row: Row) -> str:
    asked = [turn.content for turn in table.conversation(row, "prompt") if turn.role == "user"]
    return asked[-1] if asked else table.string(row, "prompt") or ""


def require_writable(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file's name.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"Can't write to {path}: {error.strerror}. Choose another place.") from None


def write(path: Path, content: bytes) -> None:
    try:
        with replacing(path) as temporary:
            temporary.write_bytes(content)
    except OSError as error:
        raise RunError(f"Can't write to {path}: {error.strerror}. Free some space, and try again.") from None
