"""The walk-through runs, and the reference is the API's."""

import inspect
import re

import pytest

import interv
from tests.support import ROOT

REFERENCE = (ROOT / "docs/api.md").read_text(encoding="utf-8")


def test_the_reference_names_everything_public_with_its_real_parameters():
    documented = dict(re.findall(r"`((?:run\.)?\w+)(\([^`]*\))?`(?=[^|\n]*\| [^\n]*\|)", REFERENCE)[::-1])
    of_a_run = [f"run.{name}" for name in vars(interv.Run) if not name.startswith("_")]
    assert {*interv.__all__, *of_a_run} <= documented.keys()
    for name in (*interv.__all__, *of_a_run):
        found = getattr(interv.Run, name[4:]) if name in of_a_run else getattr(interv, name)
        if inspect.isfunction(found):
            [written] = re.findall(rf"\| (?:`[^|]*)?`{name}\(([^`]*)\)`", REFERENCE)[:1]
            named, *starred = inspect.getargs(inspect.unwrap(found).__code__)
            real = {*named, *starred} - {None, "self", "session"}
            assert set(re.findall(r"(?:^|, )\**([a-z_]+)", written)) == real, name


@pytest.mark.slow
def test_the_walkthrough_runs_in_a_kernel(tmp_path):
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.read(ROOT / "docs/walkthrough.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    shown = str([cell.get("outputs") for cell in notebook.cells])
    assert "On distilgpt2" in shown and "vega" in shown and "toprule" in shown
    assert (tmp_path / "walkthrough-run/report.html").exists()
