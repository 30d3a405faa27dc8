import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest

from interv.analysis import rate
from interv.errors import InputError
from tests.analysis.simulate import Ladder, generations


def frame(hits, prompts=None, topics="coffee"):
    return pl.DataFrame({"success": hits, "prompt_id": prompts or range(len(hits)), "topic": topics})


@pytest.mark.parametrize("hits", [0, 1, 77, 200])
def test_independent_rows_get_wilsons_interval(hits):
    expected = binomtest(hits, 200).proportion_ci(method="wilson")
    assert rate(frame([n < hits for n in range(200)])) == pytest.approx((hits / 200, *expected), abs=5e-4)


def test_a_rate_is_a_plain_count_over_topics():
    assert rate(frame([True, True, True, False], topics=["a", "a", "a", "b"])).value == 0.75


def test_intervals_cover_about_95_percent_when_a_prompts_rows_go_together():
    clustered, naive = [], []
    for seed in range(300):
        rows = generations([Ladder("probe", [0.3], [0])], prompts=40, samples=4, seed=seed)
        rows = rows.filter(method="probe")
        found, independent = rate(rows), binomtest(rows["success"].sum(), rows.height).proportion_ci()
        clustered.append(found.low <= 0.3 <= found.high)
        naive.append(independent.low <= 0.3 <= independent.high)
    assert 0.92 <= np.mean(clustered) <= 0.98
    assert np.mean(naive) < 0.85


def test_no_rows_is_an_error_not_a_rate():
    with pytest.raises(InputError, match="no rows"):
        rate(frame([True]).clear())
