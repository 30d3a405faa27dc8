"""Judging a stored run."""

import json
import shutil

import polars as pl
import pytest

import interv
from interv.errors import InputError
from tests.judges.raters import Rule, install
from tests.support import small_sweep


@pytest.fixture(scope="module")
def unjudged(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unjudged")
    return small_sweep(tiny(), folder, method="random", topic=["snow", "coffee"]).folder


@pytest.fixture
def run(unjudged, tmp_path, monkeypatch):
    monkeypatch.setattr("interv.backends.local.load_module", lambda *_: pytest.fail("It generated again."))
    return shutil.copytree(unjudged, tmp_path / "run")


def judge(run, **settings):
    interv.score(run, judge="rule", **settings)
    return interv.load(run)


def texts(run):
    return sorted(set(interv.load(run).generations.select("prompt", "text").rows()))


def length(text):
    return 1.0 + len(text) % 9


def test_each_distinct_text_is_judged_once_and_every_row_gets_its_own_score(run, monkeypatch):
    rater, before = install(monkeypatch, Rule(length)), interv.load(run).generations
    rows = judge(run).generations
    assert sorted(rater.asked) == texts(run) and len(rater.asked) < len(rows)
    assert rows["token_ids"].equals(before["token_ids"])
    assert rows["coherence"].to_list() == [length(text) for text in rows["text"]]
    assert pl.read_parquet(run / "generations.parquet").equals(rows)
    assert rows["judge"].unique().to_list() == [json.loads((run / "run.json").read_text())["judge"]["id"]]
    judge(run)
    assert sorted(rater.asked) == texts(run)


def test_the_commands_that_reproduce_the_run_end_with_its_latest_judging(run, monkeypatch):
    swept = interv.load(run).info.command
    install(monkeypatch, Rule(length))
    judge(run)
    commands = judge(run, rubric="script").info.command.splitlines()
    assert commands == [swept, f"interv score {run} --judge rule --rubric script"]


def stopping(after, score=length):
    def rule(text):
        if len(rater.asked) >= after:
            raise KeyboardInterrupt
        return score(text)

    rater = Rule(rule, "stopping")
    return rater


def test_judging_resumes_after_its_last_finished_batch(run, monkeypatch):
    first = install(monkeypatch, stopping(after=4))
    with pytest.raises(KeyboardInterrupt):
        judge(run)
    second = install(monkeypatch, stopping(after=1000))
    assert not judge(run).generations["coherence"].null_count()
    assert len(first.asked) == 4 and sorted(first.asked + second.asked) == texts(run)


def test_two_judges_are_never_pooled_even_when_the_second_is_cut_short(run, monkeypatch):
    first = install(monkeypatch, Rule(lambda text: 9.0, "generous"))
    judge(run)
    install(monkeypatch, stopping(after=2, score=lambda text: 2.0))
    with pytest.raises(KeyboardInterrupt):
        judge(run)
    assert set(interv.load(run).generations["coherence"]) == {2.0, None}

    install(monkeypatch, first)
    assert set(judge(run).generations["coherence"]) == {9.0}
    assert sorted(first.asked) == texts(run)


def test_a_failed_judgement_is_null_counted_in_no_mean_and_tried_again(run, monkeypatch):
    failing = texts(run)[0][1]
    install(monkeypatch, Rule(lambda text: None if text == failing else 8.0))
    judged = judge(run)
    failed = judged.generations.filter(pl.col("coherence").is_null())
    assert set(failed["text"]) == {failing}
    assert set(judged.summary["coherence"]) == {8.0}
    assert (
        f"{len(failed)} of {len(judged.generations)} generations have no coherence"
        in (run / "report.html").read_text()
    )

    again = install(monkeypatch, Rule(lambda text: 8.0))
    assert not judge(run).generations["coherence"].null_count()
    assert {text for _, text in again.asked} == {failing}


def test_a_text_in_an_unknown_language_leaves_a_sweep_finished_and_is_not_judged_again(
    tiny, tmp_path, monkeypatch
):
    rater = install(monkeypatch, Rule(lambda text: None if len(text) % 2 else 8.0))
    rater.languages = ["English"]
    settings = {"method": "random", "topic": "snow", "judge": "builtin"}
    run = small_sweep(tiny(), tmp_path, **settings)
    asked = len(rater.asked)
    assert run.generations["coherence"].null_count() and run.info.judge.languages == ["English"]
    assert interv.load(run.folder).info.finished
    assert "in English as the judge requires" in (run.folder / "report.html").read_text()
    judge(run.folder)
    assert len(rater.asked) == asked


def test_a_sweep_in_an_unknown_language_is_refused_before_any_model_runs(tiny, tmp_path, monkeypatch):
    install(monkeypatch, Rule()).languages = ["English", "French"]
    monkeypatch.setattr("interv.backends.local.load_module", lambda *_: pytest.fail("It generated."))
    prompts = ["Gestern bin ich mit meinem Bruder", "Was ist dein liebstes Buch?"]
    with pytest.raises(InputError, match="only English and French.*Gestern.*--judge"):
        interv.sweep(model=tiny(), prompts=prompts, method="random", topic="snow", out=tmp_path)


def test_the_checks_figures_are_stored_with_the_run(run, monkeypatch):
    install(monkeypatch, Rule(length))
    monkeypatch.setattr("interv.judges.check.check", lambda _: {"a loop": 0.9})
    assert judge(run).info.judge.check == {"a loop": 0.9}


def test_a_refused_judge_leaves_the_run_as_it_was(run, roomy, monkeypatch):
    install(monkeypatch, Rule(length))
    before = judge(run).generations
    monkeypatch.undo()
    with pytest.raises(InputError, match="is refused"):
        interv.score(run, judge=roomy("gpt2"))
    assert interv.load(run).generations.equals(before)


def test_score_never_swaps_a_runs_judge_for_the_default(run, monkeypatch):
    install(monkeypatch, Rule(length))
    assert interv.score(run).rows.equals(interv.load(run).generations)
    with pytest.raises(InputError, match="was judged by 'rule'"):
        interv.score(run, grammar=True)


def test_a_rated_sheet_is_compared_with_the_stored_scores_once_for_each_text(run, monkeypatch, tmp_path):
    install(monkeypatch, Rule(length))
    judge(run)
    sheet = interv.blind_sample(run, tmp_path / "sheet.csv")
    assert sorted(sheet.select("prompt", "text").rows()) == texts(run)
    sheet.with_columns(rating=pl.Series(map(length, sheet["text"]))).write_csv(tmp_path / "sheet.csv")
    other = install(monkeypatch, Rule(name="other"))
    [found] = interv.score(run, rated=tmp_path / "sheet.csv").agreement.to_dicts()
    assert (found["texts"], found["r"]) == (len(sheet), pytest.approx(1)) and not other.asked
