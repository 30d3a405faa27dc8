"""The table of lm-eval's scores, from made-up ones."""

import numpy as np
import pytest

from interv import Run
from interv.analysis.harness import harness_key
from interv.store import harness as stored
from tests.report import runs


@pytest.fixture
def run(tmp_path):
    return Run(runs.with_harness(runs.instruction(tmp_path)))


def test_a_score_with_no_error_has_no_interval(run):
    table = run.tables["harness"].filter(metric="perplexity")
    assert table["score"].count() == len(table) > 1
    assert table.select("low", "high", "change_low", "change_high").count().row(0) == (0, 0, 0, 0)


def test_a_change_is_paired_by_item(run):
    values = {
        harness_key(row): row["values"] for row in stored.read(run.folder).filter(metric="acc").to_dicts()
    }
    row = run.tables["harness"].filter(metric="acc").row(-1, named=True)
    condition = run.summary.filter(condition=row["condition"]).row(0, named=True)
    differences = np.subtract(values[harness_key(condition)], values[()])
    # Bonett and Price's interval, which adds one disagreement each way.
    gained, lost = ((np.sum(differences == sign) + 1) / 42 for sign in (1, -1))
    width = 2 * 1.96 * ((gained + lost - (gained - lost) ** 2) / 42) ** 0.5
    assert row["change"] == pytest.approx(differences.mean())
    assert row["change_high"] - row["change_low"] == pytest.approx(width, rel=0.1)
