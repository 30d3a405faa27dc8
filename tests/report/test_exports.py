import csv
import io
import re
import shutil
import subprocess
from xml.etree import ElementTree

import polars as pl
import pytest
from markdown_it import MarkdownIt

from interv.errors import InputError
from interv.report import exports, formats
from interv.report.words import WORDS
from interv.run import Run, write_report
from tests.analysis.simulate import Ladder, everything, stored
from tests.report import runs
from tests.report.hostile import MARKUP, TOPICS, hostile

FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\n=1"]


def test_a_spreadsheet_reads_text_as_text_and_numbers_as_numbers():
    table = pl.DataFrame({"text": [*FORMULAS, 'a,"b"=c'], "alpha": -1.5})
    _, *rows = csv.reader(io.StringIO(formats.csv(table)))
    assert rows == [["'" + text, "-1.5"] for text in FORMULAS] + [['a,"b"=c', "-1.5"]]


def test_a_markdown_renderer_gives_back_the_text_and_nothing_else():
    texts = [*TOPICS, "*a* `b` [c](d) ![e](f) &amp; ~~g~~ \\|"]
    tokens = (
        MarkdownIt("commonmark")
        .enable(["table", "strikethrough"])
        .parse(formats.markdown(pl.DataFrame({"text": texts})))
    )
    cells = [token.children for token in tokens if token.type == "inline"][1:]
    assert [[(child.type, child.content) for child in cell] for cell in cells] == [
        [("text", t)] for t in texts
    ]


def test_latex_gets_no_command_from_the_text():
    table = pl.DataFrame({"a_b": ["[1] \\input{x} 5% & $y^2$\n\n#~"], "n": ["0.123"]})
    assert formats.latex(table).splitlines()[2:5:2] == [
        r"\shortstack[l]{a\_b} & \shortstack[r]{n} \\",
        r"{[}1] \textbackslash{}input\{x\} 5\% \& \$y\textasciicircum{}2\$ \#\textasciitilde{} & 0.123 \\",
    ]


@pytest.mark.slow
def test_every_chart_and_table_is_exported(tmp_path):
    run = Run(stored(everything(), prompts=8))
    written = {path.name for path in run.export(tmp_path, ["svg", "csv", "Markdown,latex"])}
    tables = {f"{name}.{kind}" for name in run.tables for kind in ("csv", "md", "tex")}
    assert written == tables | {f"{name}.svg" for name in run.charts}
    assert written == {path.name for path in tmp_path.glob("[!.]*")}
    for name, chart in run.charts.items():
        svg = (tmp_path / f"{name}.svg").read_text()
        assert "role-mark" in svg and "role-title" not in svg and ' width="234pt"' in svg, name
        if not chart.usermeta["rows"] and not name.startswith(("reconstruction", "layers_edit")):
            assert "mark-rule role-mark" in svg, name


def test_in_every_saved_file_success_is_the_raw_rate(tmp_path):
    run = Run(runs.gated())
    saved = {path.stem: pl.read_csv(path) for path in run.export(tmp_path, ["csv"])}
    assert saved["leaderboard"]["coherent_success"].equals(run.leaderboard["success"])
    assert {name for name, table in saved.items() if "success" in table} == {
        "counted",
        "curves",
        "examples",
        "summary",
    }
    raw = saved["counted"].group_by("series", maintain_order=True).agg(pl.col("success").mean())
    assert dict(raw.rows()) == dict(run.leaderboard.select("series", "raw_success").rows())


@pytest.mark.parametrize(("width", "points"), [("column", 234), ("page", 486)])
def test_png_and_pdf_are_at_a_papers_width(width, points):
    run = Run(stored([Ladder("probe", [0, 1], [0, 2])]))
    charts, size = {"chart": run.charts["tradeoff"]}, exports.check_width(width)
    png, pdf = dict(exports.files({}, charts, WORDS[run.results.about], ["png", "pdf"], size, str)).values()
    assert png.startswith(b"\x89PNG") and int.from_bytes(png[16:20]) == pytest.approx(
        points / 72 * 300, abs=1
    )
    assert pdf.startswith(b"%PDF") and f"/MediaBox [0 0 {points} ".encode() in pdf


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on PATH")
def test_latex_tables_compile_and_the_leaderboard_fits_a_page(tmp_path):
    made = {"plain": stored(), "choices": runs.choices(), "hostile": hostile(tmp_path)}
    (tmp_path / "run").mkdir()
    made["benchmarks"] = runs.with_harness(runs.conversations(tmp_path / "run"))
    files = [path for name, run in made.items() for path in Run(run).export(tmp_path / name, ["tex"])]
    board = tmp_path / "plain/leaderboard.tex"
    measure = rf"\setbox0\hbox{{\input{{{board}}}}}\typeout{{width \the\wd0}}"
    body = "\n\n".join([measure, *(rf"\input{{{path}}}" for path in files)])
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(preamble + body + r"\end{document}")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper.tex"],
        cwd=tmp_path,
        capture_output=True,
    )
    log = (tmp_path / "paper.log").read_text(errors="replace")
    assert done.returncode == 0, log[-2000:]
    assert float(re.search(r"^width ([\d.]+)pt", log, re.MULTILINE)[1]) < 486

    rows = [line.split(" & ") for line in board.read_text().splitlines()[4:-2]]
    for cells, row in zip(rows, Run(made["plain"]).leaderboard.to_dicts(), strict=True):
        assert len(cells) <= 7
        assert cells[1] == "{:.0f}\\% ({:.0f}--{:.0f}\\%)".format(
            *(100 * row[k] for k in ("success", "low", "high"))
        )
        assert re.fullmatch(r"\d\.\d|--", cells[4])


def test_a_control_character_in_a_topic_gives_charts_that_open(tmp_path):
    run = Run(stored([Ladder("probe", [1], [0])], topics=("tea\x08\x1b",), prompts=4))
    svg, png = dict(
        exports.files({}, {"a": run.charts["topics"]}, WORDS[run.results.about], ["svg", "png"], 234, str)
    ).values()
    assert "tea\ufffd\ufffd" in "".join(ElementTree.fromstring(svg).itertext()) and png.startswith(b"\x89PNG")


@pytest.mark.slow
def test_hostile_text_stays_text_in_every_exported_file(tmp_path):
    run = Run(hostile(tmp_path))
    run.save()
    for path in [tmp_path / "summary.csv", *run.export(tmp_path / "out", ["csv", "svg"])]:
        if path.suffix == ".csv":
            with path.open(newline="") as file:
                assert not [c for row in csv.reader(file) for c in row if c.strip().startswith(("=", "@"))]
        else:
            elements = list(ElementTree.parse(path).iter())
            assert not [element for element in elements if element.tag.endswith(("script", "img"))]
    assert MARKUP[:12] in "".join(ElementTree.parse(tmp_path / "out/topics.svg").getroot().itertext())


def test_an_unknown_format_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'pdf'"):
        Run(stored()).export(tmp_path / "out", ["csv", "pfd"])
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("several", [False, True])
def test_no_exported_file_holds_an_absolute_path(tmp_path, several):
    made = [Run(runs.under_a_folder(tmp_path / name, name)) for name in ("tiny", "tinier")[: 1 + several]]
    write_report(
        made, out=tmp_path / "page.html", export=tmp_path / "out", formats=["svg", "csv", "md", "tex"]
    )
    made[0].save()
    files = {path: path.read_text() for path in tmp_path.rglob("*.*")}
    assert {"summary.csv", "fits.tex", "skipped.md", "leaderboard.svg", "report.html"} <= {
        p.name for p in files
    }
    assert [path.name for path, text in files.items() if "privatefolder" in text] == []
    assert "wide/sae" in files[tmp_path / "tiny" / "summary.csv"]
    assert all("privatefolder" not in str(chart.title) for chart in made[0].charts.values())
