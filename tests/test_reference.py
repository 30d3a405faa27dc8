"""Figures that were measured apart from this library, with plain hooks, on the authors' prompts and pairs."""

import pytest

import interv
from tests.support import SHARED, needs_shared

pytestmark = [needs_shared, pytest.mark.slow]


def sweep(folder, method, topic, alpha):
    data = SHARED / "data/paper"
    files = {"prompts": data / "prompts.csv", "pairs": data, "out": folder, "lens_cutoff": "paper"}
    run = interv.sweep(model="gpt2", method=method, topic=topic, alpha=alpha, judge="none", **files)
    return run, run.generations.filter(method=method)


def assert_figures(rows, successes, distance):
    assert len(rows) == 210
    assert rows["success"].sum() == pytest.approx(successes, abs=3)
    assert rows["edit_distance"].mean() == pytest.approx(distance, abs=0.005)


def test_the_logit_lens_gives_the_reference_figures_and_table_2s_error(tmp_path):
    sweep(tmp_path, "logit-lens", ["coffee", "San Francisco"], 50)
    _, rows = sweep(tmp_path, "logit-lens", "coffee", [90, 130])
    unedited = rows.filter(topic="coffee").filter(rows.filter(topic="coffee")["alpha"].is_null())
    assert unedited["edit_distance"].mean() == pytest.approx(0.223, abs=0.005)
    assert_figures(rows.filter(topic="coffee", alpha=50), 30, 0.257)
    assert_figures(rows.filter(topic="coffee", alpha=90), 152, 0.309)
    assert_figures(rows.filter(topic="coffee", alpha=130), 206, 0.361)
    assert_figures(rows.filter(topic="San Francisco", alpha=50), 168, 0.356)


def test_steering_gives_the_reference_figures(tmp_path):
    run, rows = sweep(tmp_path, "steering", ["San Francisco", "snow"], 4)
    norms = {fit.topic: fit.evidence["norm"] for fit in run.info.fits}
    assert norms == pytest.approx({"San Francisco": 19.92, "snow": 24.22}, abs=0.01)
    assert_figures(rows.filter(topic="San Francisco"), 38, 0.505)
    assert_figures(rows.filter(topic="snow"), 4, 0.610)
