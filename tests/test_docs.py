"""The manual's examples run, its links lead somewhere, and the reference is the API's."""

import inspect
import re
from contextlib import closing

import pytest

import interv
from tests.docs import commands, examples, pages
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

    notebook = nbformat.read(pages.NOTEBOOK, as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    shown = str([cell.get("outputs") for cell in notebook.cells])
    assert "On distilgpt2" in shown and "vega" in shown and "toprule" in shown
    assert (tmp_path / "walkthrough-run/report.html").exists()


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [*pages.PAGES, pages.NOTEBOOK, ROOT / "CHANGELOG.md"], ids=name_of)
def test_each_link_leads_to_a_file_and_a_heading(page):
    assert not pages.broken_links(page)


def test_the_pages_that_the_source_names_exist():
    files = [path for folder in ("interv", "cli", "experiments") for path in (ROOT / folder).rglob("*.*")]
    texts = [path.read_text(encoding="utf-8") for path in files if path.suffix in (".py", ".toml", ".html")]
    named = set(re.findall(r"\bdocs/[\w-]+\.md", "\n".join(texts)))
    assert named and not {name for name in named if not (ROOT / name).exists()}


@pytest.mark.parametrize("page", pages.PAGES, ids=name_of)
def test_a_command_in_a_sentence_has_real_flags(page):
    written = [span for span in pages.spans(pages.markdown(page)) if span.startswith("interv ")]
    assert not [span for span in written if commands.unknown_flags(span)]


def test_every_setting_is_in_the_table_of_settings():
    table = pages.spans(pages.markdown(ROOT / "docs/sweep.md"))
    assert not interv.Spec.model_fields.keys() - set(table)


@pytest.fixture(scope="session")
def models(tiny, tmp_path_factory):
    from tests.docs.stand_ins import save_models

    return save_models(tmp_path_factory.mktemp("stand-ins"))


@pytest.fixture
def follow(models, tmp_path, monkeypatch):
    from tests.docs.stand_ins import standing_in

    (tmp_path / "reader").mkdir()
    monkeypatch.chdir(tmp_path / "reader")

    def on_stand_ins(text, name="a page"):
        with standing_in(models, tmp_path):
            examples.follow(text, name)

    return on_stand_ins


@pytest.mark.parametrize("page", pages.PAGES, ids=name_of)
@pytest.mark.slow
def test_the_examples_run(follow, page):
    follow(pages.markdown(page), name_of(page))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```sh\ninterv sweep --topics tea\n```", "No such option"),
        ("```sh\ninterv sweep --layer 12\n```", "[Ll]ayer"),
        ("1. First:\n\n   ```\n   interv report missing\n   ```", "missing"),
        ("<!-- not run: it is slow -->\n```sh\ninterv sweep --samples 2\n```", "Greedy samples"),
        ("<!-- not run: it is slow -->\n```sh\ninterv train sae --width 2\n```", "No such option"),
        ("```python\nimport interv\ninterv.swep()\n```", "swep"),
        ("```sh\npython experiments/control.py --scores 2\n```", "2"),
        ("```sh\nmake everything\n```", "no such target"),
        ("```sh\nfrobnicate\n```", "no way to run"),
        ("```sh\n./frobnicate\n```", "restricted"),
        ("```toml\ntopic = 1\n```", "Nothing checks"),
        ('```toml title="a.toml"\ntopic = 1\n```', "No later example"),
        ("```text\n$ interv sweep\n```", "marked as text"),
        ("```sh\ninterv sweep\n", "isn't closed"),
    ],
)
@pytest.mark.slow
def test_a_stale_or_unchecked_example_fails(follow, text, complaint):
    with pytest.raises((Exception, SystemExit), match=complaint):
        follow(text)


@pytest.mark.slow
def test_an_example_reaches_only_the_stand_ins(follow, tmp_path):
    from tests.artifacts.hub import Hub

    with closing(Hub(tmp_path)) as other, pytest.raises(AssertionError, match="tried to reach"):
        call = f"with contextlib.suppress(httpx.ConnectError):\n    httpx.get({other.host!r})"
        follow(f"```python\nimport contextlib, httpx\n{call}\n```")
    assert not other.requests


def test_a_broken_link_or_flag_is_found(tmp_path):
    (tmp_path / "b.md").write_text("# A/B `items`\n```sh\n# comment\n```\n")
    (tmp_path / "a.md").write_text("[1](b.md#ab-items) [2](b.md#comment) [3](c.md) [4](#top)")
    assert pages.broken_links(tmp_path / "a.md") == ["b.md#comment", "c.md", "#top"]
    assert commands.unknown_flags("interv train sae --tokens N --width W") == {"--width"}
