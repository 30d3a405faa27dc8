"""Suppression is never drawn, or described, as promotion."""

import json

import pytest

from interv.analysis import Results
from interv.report import glossary
from interv.report.charts import charts
from interv.report.notes import notes
from interv.report.tables import shown
from interv.report.words import WORDS
from interv.run import Run
from tests.report import runs


def drawn_goals(chart):
    datasets = chart.to_dict(validate=False)["datasets"].values()
    rows = [row for rows in datasets for row in (json.loads(rows) if isinstance(rows, str) else rows)]
    return {row.get("goal") for row in rows} - {None}


@pytest.mark.parametrize("promoted", [True, False])
def test_no_chart_mixes_the_goals_and_each_names_its_own(promoted):
    drawn = charts(Results(runs.both_goals(promoted=promoted)))
    suppressing = {name for name, chart in drawn.items() if "suppress" in drawn_goals(chart)}
    prefix = "suppression_" if promoted else ""
    assert suppressing >= {prefix + name for name in ("leaderboard", "layers", "spans", "detection")}
    for name in suppressing:
        assert drawn_goals(drawn[name]) == {"suppress"}, name
        assert "suppression" in drawn[name].title["text"].lower(), name
        assert "Coherent success" not in json.dumps(drawn[name].to_dict(validate=False)), name
    if promoted:
        assert drawn_goals(drawn["spans"]) == drawn_goals(drawn["leaderboard"]) == {"promote"}


def test_tables_and_the_glossary_say_that_a_method_suppresses():
    results = Results(runs.both_goals())
    board = results.ranking.leaderboard
    assert (
        shown("leaderboard", board.filter(goal="suppress"), WORDS["topic"])
        .columns[1]
        .startswith("Coherent supp")
    )
    names = shown("leaderboard", board, WORDS["topic"])["Method"]
    assert names.str.contains("suppressing").equals(board["goal"] == "suppress")
    meanings = glossary.methods(results)
    assert meanings["steering"].startswith("Adds") and meanings["steering, suppressing"].startswith(
        "Subtracts"
    )
    assert "Success" not in glossary.terms(Results(runs.both_goals(promoted=False)))


def test_a_topic_that_is_only_suppressed_is_no_success_of_the_clean_model():
    results = Results(runs.composed())
    assert results.ranking.clean.filter(goal="promote")["success"].item() == 0
    assert not any("needs no edit" in note for note in notes(results))


def test_suppression_says_that_it_has_its_own_prompts_and_a_gain_in_coherence_is_within_its_budget(tmp_path):
    run = Run(runs.both_goals(tmp_path))
    clean = run.generations.filter(method="clean", inviting=True)["coherence"].mean()
    said = f"there is something to remove. Their clean texts have a mean coherence of {clean:.2f}"
    assert said in run.report().read_text()
    band = run.charts["suppression_coherence"].to_dict(validate=False)["layer"][0]["layer"][0]
    assert band["encoding"]["x2"] == {"value": "width"}
