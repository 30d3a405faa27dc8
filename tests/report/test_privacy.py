"""A report or an export loses none of the user's files, and tells nothing of their folders."""

import html
import shlex
from dataclasses import replace

import polars as pl
import pytest

from interv.errors import InputError
from interv.run import Run, write_report
from tests.analysis.simulate import Ladder, stored

pytestmark = pytest.mark.usefixtures("no_charts")
LADDERS = [Ladder("probe", [0.5, 1], [0, 2])]


@pytest.fixture
def no_charts(monkeypatch):
    monkeypatch.setattr("interv.report.page.charts", lambda *_: {})
    monkeypatch.setattr(Run, "charts", {})


def small(budget=1, **options):
    return Run(stored(LADDERS, prompts=6, **options), budget)


def test_an_export_replaces_only_its_own_untouched_files(tmp_path):
    mine = tmp_path / "topics.csv"
    mine.write_text("my topics")
    with pytest.raises(InputError, match=r"topics\.csv exists.*--force"):
        write_report(small(), out=tmp_path / "a.html", export=tmp_path)
    assert list(tmp_path.iterdir()) == [mine] and mine.read_text() == "my topics"

    small().export(tmp_path, force=True)
    first = mine.read_text()
    small(budget=3).export(tmp_path)
    assert "my topics" != first != mine.read_text()
    with pytest.raises(InputError, match="exists"):
        small(model="other").export(tmp_path)
    mine.write_text(mine.read_text() + "a note")
    with pytest.raises(InputError, match=r"topics\.csv exists"):
        small().export(tmp_path)


def test_a_report_replaces_only_a_report_of_the_same_runs(tmp_path):
    path = tmp_path / "index.html"
    path.write_text("<h1>My page</h1>")
    with pytest.raises(InputError, match="--force"):
        small().report(path)
    small().report(path, force=True)
    assert "--budget 3" in small(budget=3).report(path).read_text()
    with pytest.raises(InputError, match="same runs"):
        small(model="other").report(path)


@pytest.mark.parametrize("home", ["/home/secret/my work's", "C:\\Users\\secret\\my work"])
def test_a_report_holds_no_absolute_path(tmp_path, home):
    saes = [f"{home}/{name}/sae" for name in ("wide", "narrow")]
    ladders = [Ladder("sae", [0.5], [0], settings={"artifact": path}) for path in saes]
    runs = []
    for name in ("tiny", "tinier"):
        run = stored(ladders, tmp_path / name, model=f"{home}/{name}", prompts=4, topics=("/r/aww",))
        files = {
            "prompts": f"{home}/{name}.txt",
            "scorer": f"{home}/code.py:score",
            "out": str(tmp_path / f"{name}-run"),
        }
        run.info.model.id, run.info.fits[0].artifact = run.info.model.name, saes[0]
        run.info.settings |= files | {"sae": saes, "judge": f"hf:{home}/judge"}
        run.info.command = shlex.join(["interv", "sweep", "--prompts", files["prompts"]])
        run.info.notes = ["Read from /home/secret/cache/lens.pt, at https://example.org/a/b."]
        runs.append(Run(replace(run, generations=run.generations.with_columns(model=pl.lit(home)))))
    for path in runs[0].report(), write_report(runs, out=tmp_path / "both.html"):
        page = html.unescape(path.read_text())
        assert "secret" not in page and str(tmp_path) not in page
        for kept in (
            "wide/sae",
            "narrow/sae",
            "code.py:score",
            "/r/aww",
            "https://example.org/a/b",
            "lens.pt",
        ):
            assert kept in page
        assert "interv sweep --prompts tiny.txt\ninterv report tiny-run --budget 1" in page
