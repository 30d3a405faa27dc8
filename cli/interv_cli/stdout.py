"""Standard output that survives any encoding, and carries no escape code from a user's text."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TextIO, cast

from rich import box
from rich.table import Table
from rich.text import Text

from interv._util.terminal import Console, harmless, printable

__all__ = ["console", "guarded", "harmless", "side_by_side"]


class _Guarded:
    def __init__(self, stream: TextIO) -> None:
        self.stream, self.encoding = stream, stream.encoding or "utf-8"
        self.flush, self.fileno = stream.flush, stream.fileno
        self.errors = "replace"  # without it, `input` wouldn't use readline

    def write(self, text: str) -> int:
        if not isinstance(text, str):  # libraries try bytes to tell which kind of stream it is
            raise TypeError("Only text can be printed.")
        self.stream.write(printable(text, self.encoding))
        return len(text)

    def isatty(self) -> bool:
        return False  # so that libraries write no styles of their own, which would be removed


@contextmanager
def guarded() -> Iterator[None]:
    """Everything that is printed inside it is made printable."""
    with redirect_stdout(cast(TextIO, _Guarded(sys.stdout))):
        yield


def console() -> Console:
    """For tables and styled text on standard output."""
    stream = sys.stdout.stream if isinstance(sys.stdout, _Guarded) else sys.stdout
    return Console(file=stream, markup=False, highlight=False, emoji=False)


def side_by_side(headers: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    """Texts in columns of equal width."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, expand=True, leading=1)
    for header in headers:
        table.add_column(Text(harmless(header)), ratio=1, overflow="fold")
    for row in rows:
        table.add_row(*(Text(harmless(cell)) if isinstance(cell, str) else cell for cell in row))
    return table
