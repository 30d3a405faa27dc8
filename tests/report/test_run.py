"""`Run`, `interv report` and the closing table, on run folders."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

from interv.errors import InputError
from interv.report.explorer import explorer
from interv.run import Run, load, write_report
from interv.store.info import Skip
from interv_cli.main import app
from interv_cli.tables import print_run
from tests.analysis.simulate import Ladder, everything, save, smooth, stored
from tests.report import runs
from tests.report.hostile import hostile

SMALL = [smooth("probe", 0.3, 0.3), Ladder("prompting", [0.5], [0])]


def test_a_summary_needs_no_altair_and_a_report_no_torch(tmp_path):
    script = (
        "import sys; from interv.run import load; from interv_cli.tables import print_run\n"
        "run = load(sys.argv[1]); run.summary; print_run(run); assert 'altair' not in sys.modules\n"
        "run.save(); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, save(stored(SMALL, tmp_path))], check=True)
    assert pl.read_csv(tmp_path / "summary.csv").height == 18
    assert "interv sweep --model toy" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_charts_are_valid_altair_objects_that_a_notebook_can_show():
    for run in stored(everything(), prompts=4), runs.choices():
        for chart in Run(run).charts.values():
            chart.to_dict(validate=True)
    assert "text/html" in chart._repr_mimebundle_()


def test_the_command_prints_the_tables_and_the_reports_path_and_exports_each_run(tmp_path):
    folders = [str(save(stored(SMALL, tmp_path / name, model=name))) for name in ("one", "two")]
    options = ["--out", str(tmp_path / "both.html"), "--export", str(tmp_path / "out"), "--format", "md"]
    result = CliRunner().invoke(app, ["report", *folders, *options])
    assert result.stdout.splitlines()[-1] == str(tmp_path / "both.html")
    assert result.stdout.count("edit at every step") == 2 and "On two," in result.stdout
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "comparison.md",
        "across.md",
        "settings.md",
        "1-one",
        "2-two",
        ".interv-export.json",
    }
    with pytest.raises(InputError, match="2 different runs"):
        load(folders)


def test_another_budget_changes_the_leaderboard_and_every_sentence_about_it(tmp_path):
    folder = save(stored([Ladder("probe", [0, 1], [0, 2])], tmp_path, noise=0))
    assert load(folder).leaderboard["success"].item() == 0
    lenient = load(folder, budget=2)
    assert lenient.leaderboard["success"].item() == lenient.counted["counts"].mean() == 1
    page = lenient.report().read_text()
    assert "at least 5.50 out of 10" in page and "6.50" not in page.split("<script")[0]
    with pytest.raises(InputError, match="--budget"):
        write_report(folder, budget=-1)


def test_missing_shards_are_named_and_a_joined_report_replaces_no_shards_own(tmp_path, capsys):
    for index, ladder in enumerate(SMALL, 1):
        shard = stored([ladder], tmp_path / f"shard-{index}")
        shard.info.shard, shard.info.grid = (index, 4), "one"
        save(shard)
    path = write_report(tmp_path)
    assert path == tmp_path / "report.html" and not list(tmp_path.glob("*/report.html"))
    assert "3/4, 4/4" in capsys.readouterr().err
    assert "Missing shards: 3/4, 4/4" in path.read_text() and "Incomplete run" in path.read_text()


def test_the_heat_map_tells_a_concept_that_a_method_cannot_express_from_one_that_was_not_run():
    ladders = [Ladder(name, [1], [0], topics=("coffee",)) for name in ("logit-lens", "probe")]
    run = stored(ladders, topics=("coffee", "french"))
    where = {"method": "logit-lens", "topic": "french", "layer": 9, "strength": None}
    run.info.skipped = [Skip(**where, reason="not applicable: it has no tokens")]
    [cells] = Run(run).charts["topics"].to_dict()["datasets"].values()
    french = {cell["series"]: cell["text"] for cell in json.loads(cells) if cell["topic"] == "french"}
    assert french == {"logit-lens": "n/a", "clean": "0%"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "run.json"}, "must end in .html"),
        ({"out": "run.json/a.html"}, "Can't write"),
        ({"formats": ["png"]}, "--export"),
    ],
)
def test_a_bad_destination_is_refused_and_the_run_is_untouched(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(save(stored(SMALL, tmp_path)))
    with pytest.raises(InputError, match=message):
        write_report(tmp_path, **options)
    assert json.loads((tmp_path / "run.json").read_text())["format"]


@pytest.mark.parametrize(
    "kept",
    [
        pl.lit(False),
        pl.col("method") == "clean",
        pl.col("method") != "clean",
        pl.col("method").is_in(["clean", "prompting"]),
        pl.col("method").is_in(["clean", "logit-bias"]),
        pl.col("inviting"),
        pl.col("goal").is_null(),
        pl.col("prompt") == "Prompt 1 begins",
        pl.int_range(pl.len()).shuffle(seed=0) < 300,
    ],
    ids=[
        "nothing",
        "clean",
        "no clean",
        "prompting",
        "control",
        "suppression",
        "no edit",
        "one prompt",
        "scattered",
    ],
)
def test_any_part_of_a_run_gives_a_report_that_says_it_is_unfinished(tmp_path, capsys, kept):
    whole = stored(everything(), tmp_path, prompts=6)
    run = Run(replace(whole, generations=whole.generations.filter(kept)))
    print_run(run)
    assert "unfinished" in capsys.readouterr().out
    shown = re.sub(r"<script.*", "", run.save().read_text(), flags=re.DOTALL)
    assert "This run is unfinished" in shown
    assert not re.search(r"\b(nan|None)\b", shown)


@pytest.mark.parametrize("change", ["no judge", "one prompt", "only clean", "later replies unjudged"])
def test_a_conversation_that_is_short_of_something_gives_a_report_that_names_the_first_reply(
    tmp_path, change
):
    whole = runs.conversations(tmp_path)
    rows = {
        "no judge": whole.generations.with_columns(coherence=pl.lit(None, float)),
        "one prompt": whole.generations.filter(prompt="Prompt 1 begins"),
        "only clean": whole.generations.filter(method="clean"),
        "later replies unjudged": whole.generations.with_columns(
            coherence=pl.when(round=0).then("coherence")
        ),
    }[change]
    run = Run(replace(whole, generations=rows))
    shown = re.sub(r"<script.*", "", run.report().read_text(), flags=re.DOTALL)
    assert not re.search(r"\b(nan|None)\b(?! of them)", shown)
    assert ("the first of 3 replies" in shown) == (change != "only clean")
    assert ("192 of 288 generations have no coherence" in shown) == (change == "later replies unjudged")


def test_a_run_that_is_not_scored_yet_gives_a_report_that_says_so(tmp_path, capsys):
    whole = stored(everything(), tmp_path, prompts=4)
    run = Run(replace(whole, generations=whole.generations.with_columns(success=pl.lit(None, pl.Boolean))))
    print_run(run)
    assert "aren't scored" in capsys.readouterr().out and "scored for success" in run.save().read_text()


def test_a_format_1_run_is_ranked_by_coherent_success_from_its_stored_texts():
    run = load(Path(__file__).parents[1] / "store/format1/run", budget=3)
    floor = max(run.generations.filter(method="clean")["coherence"].mean() - 3, 3)
    real = run.generations.join(run.counted, on=["method", "alpha", "topic", "prompt_id"], how="semi")
    counts = real.group_by("method").agg((pl.col("success") & (pl.col("coherence") >= floor)).mean())
    assert dict(counts.rows()) == pytest.approx(dict(run.leaderboard.select("method", "success").rows()))


def test_sections_without_data_are_left_out(tmp_path):
    page = Run(stored(SMALL, tmp_path, judged=False)).report().read_text()
    assert re.findall(r'data-chart="(\w+)"', page) == ["topics", "success", "first_word", "token_prob"]
    headings = {heading.strip() for heading in re.findall("<h2>(.*?)<", page)}
    assert "Settings" in headings and not {"Leaderboard", "Suppression", "Across layers"} & headings


@pytest.mark.parametrize("allowance", [100_000, 6_000])
def test_the_explorer_keeps_to_its_allowance_and_to_the_same_prompts_everywhere(allowance):
    run = stored(SMALL, prompts=100, judged=False)
    run = Run(replace(run, generations=run.generations.with_columns(pl.col("text") + "x" * 500)))
    texts = explorer(run.results, allowance)["texts"]
    assert len(json.dumps(texts, ensure_ascii=False)) < allowance
    assert len(texts) == run.summary.height
    edited = run.summary.drop_nulls("goal")["condition"]
    assert len({tuple(text[0] for text in texts[condition]) for condition in edited}) == 1


@pytest.mark.parametrize("judged", [True, False])
def test_the_closing_table_fits_80_columns_and_loses_no_figure(capsys, monkeypatch, judged):
    monkeypatch.setenv("COLUMNS", "80")
    run = Run(stored(everything(), judged=judged))
    print_run(run)
    out = capsys.readouterr().out
    assert max(map(len, out.splitlines())) <= 80
    assert "…" not in out
    assert ("judged by simulated" in out) == judged
    assert "Probe accuracy on held-out pairs: coffee 95%" in out
    assert re.search(
        rf"sae, best layer +{run.leaderboard.filter(series='sae', headline=True)['success'].item():.0%}"
        if judged
        else "strength 0.22",
        out,
    )


def test_the_terminal_gets_no_markup_or_escape_sequence(capsys, tmp_path):
    print_run(Run(hostile(tmp_path)))
    out = capsys.readouterr().out
    assert "[red]" in out
    assert "\x1b" not in out


def test_topics_with_their_own_templates_share_one_curve():
    run = stored([Ladder("prompting", [0.2, 0.5, 0.9], [0, 0, 0])])
    rows = run.generations.with_columns(template=pl.col("topic") + pl.col("template"))
    run.info.settings["template"] = rows["template"].drop_nulls().unique(maintain_order=True).to_list()
    own, shared = (
        Run(replace(run, generations=rows)),
        Run(stored([Ladder("prompting", [0.2, 0.5, 0.9], [0, 0, 0])])),
    )
    assert (
        own.tables["curves"]
        .select("topic", "dose", "success", "n")
        .equals(shared.tables["curves"].select("topic", "dose", "success", "n"))
    )


def test_the_page_gives_the_judges_check(tmp_path, monkeypatch):
    monkeypatch.setattr("interv.report.page.charts", lambda *_: {})
    run = stored(SMALL, tmp_path, prompts=4)
    run.info.judge.check = {"a loop": 1.0, "a wedged word": 0.97}
    page = Run(run).report().read_text()
    assert "1.00 for a loop, 0.97 for a wedged word." in page and "how well it agrees with people" in page
