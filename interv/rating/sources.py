"""The files that `interv score` reads texts from, and writes to."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile

import polars as pl

from interv._util.files import replacing
from interv.data.tables import read_table
from interv.errors import InputError, RunError
from interv.store.reading import read_folder

_PLURALS = {"texts": "text", "prompts": "prompt"}


def read_texts(source: Path, also: Sequence[str] = ()) -> pl.DataFrame:
    """The rows of a run folder, or of a table with the columns `text` and `also`. Both have `prompt`."""
    rows = (
        read_folder(source).generations if source.is_dir() else read_table(source, ["text", *also], _PLURALS)
    )
    if rows.is_empty():
        raise InputError(f"{source} holds no texts. Add some rows, or give another file or run.")
    return rows if "prompt" in rows else rows.with_columns(prompt=pl.lit(""))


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
