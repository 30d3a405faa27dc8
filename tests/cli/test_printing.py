import io
import sys

import polars as pl
import pytest
import typer
from rich.table import Table
from rich.text import Text

from interv import Run
from interv._util import progress
from interv_cli import stdout
from interv_cli.tables import print_run
from tests.report import runs

HOSTILE = "a\x1b[2J\x1b]0;title\x07\x9b1m\x1b[31m\rz"


class Terminal(io.TextIOWrapper):
    def isatty(self):
        return True

    def shown(self):
        self.flush()
        return self.buffer.getvalue().decode(self.encoding)


def terminal(monkeypatch, name, encoding):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, name, Terminal(io.BytesIO(), encoding))
    return getattr(sys, name)


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [
        ("utf-8", "α −1.3 é咖 \\udcff"),
        ("cp1252", "alpha -1.3 é\\u5496 \\udcff"),
        ("ascii", "alpha -1.3 \\xe9\\u5496 \\udcff"),
    ],
)
def test_output_survives_any_encoding(monkeypatch, encoding, expected):
    out, err = (terminal(monkeypatch, name, encoding) for name in ("stdout", "stderr"))
    with stdout.guarded():
        for show in (print, typer.echo, stdout.console().print, progress.say):
            show("α −1.3 é咖 \udcff")
    assert (out.shown().splitlines(), err.shown().splitlines()) == ([expected] * 3, [expected])


def test_no_escape_code_comes_from_the_text_but_styles_are_kept(monkeypatch):
    out, err = (terminal(monkeypatch, name, "utf-8") for name in ("stdout", "stderr"))
    table = Table("plain", header_style="", box=None)
    table.add_row(HOSTILE)
    with stdout.guarded():
        print(HOSTILE)
        progress.say(HOSTILE)
        stdout.console().print(table, Text("styled", "bold"))
    shown = (out.shown() + err.shown()).replace("\x1b[1mstyled\x1b[0m", "kept")
    assert shown.count("title") == 3 and "kept" in shown and shown.replace("\n", "").isprintable()


def test_a_conversation_is_printed_reply_by_reply(capsys):
    run = Run(runs.conversations())
    print_run(run)
    printed = capsys.readouterr().out.partition("Coherent success in each reply")[2]
    rates = run.tables["rounds"].filter(pl.col("topic").is_null(), series="prompting")["success"]
    line = next(line for line in printed.splitlines() if line.startswith("prompting"))
    assert line.split()[1:] == [f"{rate:.0%}" for rate in rates]
