"""Runs against each other."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from interv.analysis import Results, across
from interv.report import comparison
from tests.analysis.simulate import Ladder, stored


def run(model, tokens=30, rate=0.5, strength=0.1, **options):
    made = stored([Ladder("probe", [rate], [0], strengths=(strength,))], model=model, **options)
    made.info.settings["max_new_tokens"] = tokens
    return Results(made)


def test_each_differing_setting_is_listed_with_its_values():
    runs = {"a": run("a"), "b": run("b", tokens=8, strength=0.3, seed=1)}
    found = comparison.tables(runs)
    settings = {name: values for name, *values in found["settings"].rows()}
    assert settings.keys() == {"model", "seed", "max_new_tokens", "floor", "doses of probe"}
    assert settings["max_new_tokens"] == ["30", "8"]
    assert settings["doses of probe"] == ["strength 0.1", "strength 0.3"]
    assert settings["floor"] == [f"{own.ranking.leaderboard['floor'].item():.2f}" for own in runs.values()]
    assert (
        "can't be compared: their --max-new-tokens differ" in comparison.verdicts(runs)[0]
        and "across" not in found
    )


def test_runs_that_count_differently_or_share_nothing_are_not_compared():
    other_judge, other_words = run("b"), run("b")
    other_judge.judge.id, other_words.info.topics["coffee"].forms = "strict", ["espresso"]
    for other, why in [
        (other_judge, "judges differ"),
        (other_words, "decide success differently"),
        (run("b", topics=("tea",)), "share no topic"),
        (run("b", judged=False), "no leaderboard"),
    ]:
        assert why in comparison.verdicts({"a": run("a"), "b": other})[0]


def test_a_gap_is_paired_by_prompt_over_those_that_both_have():
    first, whole = run("a", prompts=60, noise=0), run("b", rate=0.3, prompts=60, noise=0).stored
    second = Results(replace(whole, generations=whole.generations.filter(pl.col("prompt") > "Prompt 2")))
    assert "may be compared" in comparison.verdicts({"a": first, "b": second})[0]

    both = first.ranking.counted.join(second.ranking.counted, on=["topic", "prompt_id"])
    each = both.group_by("prompt_id").agg(gap=(pl.col("counts").cast(int) - pl.col("counts_right")).mean())[
        "gap"
    ]
    gap = across.gaps(first, second).row(0, named=True)
    assert gap["difference"] == pytest.approx(each.mean()) and gap["prompts"] == len(each) < 60
    assert gap["high"] - gap["low"] == pytest.approx(2 * 1.96 * each.std() / np.sqrt(len(each)), rel=0.12)


def test_runs_that_cannot_be_compared_share_no_table_or_scale_and_their_rows_say_so():
    runs = {"a": run("a", noise=0), "b": run("b", noise=0), "short": run("short", tokens=8, noise=0)}
    together, alone = (view for name, view in comparison.views(runs).items() if name.startswith("comparison"))
    assert (set(together.figures["run"]), together.bar) == ({"a", "b"}, "success")
    assert (set(alone.figures["run"]), alone.bar) == ({"short"}, None)
    assert list(comparison.success_charts(runs)) == ["success-1-a", "success-2-b"]
    assert comparison.finding(runs).startswith("Some of these runs can't be compared.")
    saved = dict(comparison.files(runs, ["csv", "tex"], 234))
    warnings = dict(pl.read_csv(saved["comparison.csv"]).select("run", "warning").rows())
    assert warnings["a"].startswith("Can't be compared with short: their --max-new-tokens differ")
    assert b"compared with" in saved["comparison.tex"] and b"a, b" in saved["comparison.tex"]


def test_raw_success_may_be_compared_although_the_floors_differ():
    runs = {"a": run("a"), "b": run("b", seed=1)}
    assert comparison.groups(runs) == [["a"], ["b"]] and len(comparison.success_charts(runs)) == 2
