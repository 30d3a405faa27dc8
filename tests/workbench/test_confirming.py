import itertools

import numpy as np
import polars as pl
import pytest
from scipy.special import ndtr

from interv.analysis.coherent_success import Rules
from interv.report.score import Score, score
from interv.store.info import StyleCheck, TopicInfo
from interv.store.migration import upgrade_score
from interv.workbench.confirm import allowance, search_and_confirm
from interv.workbench.search import Candidate
from tests.analysis.simulate import Ladder, generations

PROMPTS = [f"prompt {number}" for number in range(96)]
DOSES = (0.1, 0.15, 0.22, 0.33, 0.5, 0.74, 1.1)
CANDIDATES = [Candidate(m, (), d, s) for m, d, s in itertools.product("abc", (0.5, 0.75, 0.9), DOSES)]
CLEAN_AND_EDITED = generations([Ladder("probe", [1], [0])], topics=("tea",), prompts=1)
TABLE = CLEAN_AND_EDITED[[1] * len(CANDIDATES)].with_columns(method=pl.Series(c.method for c in CANDIDATES))


def simulate(seed, damage=lambda prompt: 0):
    """True coherent success, from success and a fall in coherence that are S-shaped in the dose, and a noisy
    `generate` for them."""
    random = np.random.default_rng(seed)
    onset = {m: random.uniform(-1.8, 0) for m in "abc"}
    margin = {m: random.uniform(-0.5, 1.2) for m in "abc"}
    reach = np.array([np.log(c.dose) - onset[c.method] + c.depth - 0.75 for c in CANDIDATES])
    success = 1 / (1 + np.exp(-5 * reach))
    change = -5 / (1 + np.exp(-4 * (reach - np.array([margin[c.method] for c in CANDIDATES]))))

    def generate(pairs):
        rows = [
            (prompt, False, 7 + random.normal(0, 0.7))
            if index is None
            else (
                prompt,
                random.random() < success[index],
                7 + change[index] - damage(prompt) + random.normal(),
            )
            for index, prompt in pairs
        ]
        frame = pl.DataFrame(rows, schema=["prompt_id", "success", "coherence"], orient="row")
        return CLEAN_AND_EDITED[[int(index is not None) for index, _ in pairs]].with_columns(frame)

    return success * ndtr(change + 1), generate


def run(generate, seed=0, limit=None):
    return search_and_confirm(
        TABLE, CANDIDATES, PROMPTS, generate, 1, allowance(CANDIDATES, PROMPTS, limit), seed
    )


def test_a_fifth_of_the_grid_finds_nearly_the_best_true_coherent_success():
    regrets = []
    for seed in range(20):
        truth, generate = simulate(seed)
        tuned = run(generate, seed)
        assert len(tuned.generations) <= tuned.grid / 5
        regrets.append(truth.max() - truth[tuned.winner])
    assert np.mean(np.array(regrets) <= 0.05) >= 0.8


@pytest.mark.parametrize("limit", [246, 300, 500])
def test_held_out_prompts_take_no_part_in_the_search(limit):
    asked, generate = [], simulate(1)[1]
    tuned = run(lambda pairs: asked.append(pairs) or generate(pairs), limit=limit)
    *search, confirmation = asked
    held_out = {prompt for _, prompt in confirmation}
    assert len(held_out) == 48 and not held_out & {prompt for pairs in search for _, prompt in pairs}
    assert {index for index, _ in confirmation} == {None, tuned.winner}
    everything = [pair for pairs in asked for pair in pairs]
    assert len(set(everything)) == len(everything) == len(tuned.generations) <= limit


def test_a_winner_whose_held_out_successes_are_broken_is_not_confirmed():
    first = run(simulate(1)[1])
    assert first.confirmed and "Confirmed" in str(first)
    held_out = set(first.generations.filter("held_out")["prompt_id"])
    tuned = run(simulate(1, damage=lambda prompt: 6 * (prompt in held_out))[1])
    assert tuned.winner == first.winner and not tuned.confirmed and "NOT CONFIRMED" in str(tuned)
    assert tuned.held_out.success == 0 < tuned.held_out.raw_success


def test_nothing_qualifies_when_every_success_is_broken():
    tuned = run(simulate(1, damage=lambda prompt: 6)[1])
    assert tuned.winner is None and "Nothing qualifies" in str(tuned)


@pytest.mark.parametrize("strength", [0.5, -0.5])
def test_a_score_is_a_count_of_the_texts_that_reach_the_goal_and_the_floor(strength):
    rows = generations([Ladder("probe", [0.5], [1], strengths=(strength,))], topics=("tea",), prompts=50)
    edited, clean = (rows.filter(method=method, inviting=strength < 0) for method in ("probe", "clean"))
    found, floor = score(edited, clean, budget=0.8), clean["coherence"].mean() - 0.8
    texts = edited if strength > 0 else edited.filter(clean["success"])
    reached = texts["success"] == (strength > 0)
    counted = (reached & (texts["coherence"] >= floor)).sum()
    assert (found.counted, found.texts, found.success) == (counted, len(texts), counted / len(texts))
    assert found.low < found.success < found.raw_success == reached.mean()
    assert f"{counted} of {len(texts)} texts" in found.lines()[0]


def test_an_unjudged_score_has_only_raw_success():
    rows = generations([Ladder("probe", [1], [0])], topics=("tea",)).with_columns(
        coherence=pl.lit(None, float)
    )
    found = score(rows.filter(method="probe"), rows.filter(method="clean"))
    assert (found.success, found.raw_success) == (None, 1) and "coherent" not in "".join(found.lines())


def test_a_format_1_score_is_never_taken_for_coherent_success():
    old = {"prompts": 48, "success": 0.9, "low": 0.8, "high": 0.95, "clean_success": 0.02, "first_word": 0.1}
    old |= {"distinct_bigrams": 0.5, "clean_distinct_bigrams": 0.7, "judge": "builtin-1", "judged": 48}
    old |= {"coherence": 5.5, "clean_coherence": 6.0, "change_low": -1.0, "change_high": 0.0}
    found = Score(**upgrade_score(old))
    assert (found.success, found.low, found.clean_success) == (None, None, None)
    assert (found.raw_success, found.raw_low, found.raw_high, found.clean_raw_success) == (
        0.9,
        0.8,
        0.95,
        0.02,
    )
    assert found.lines()[0].split() == ["raw", "success", "90%;", "clean", "2%"]


def test_no_loop_gains_by_a_styles_lower_floor_in_the_search():
    style = StyleCheck(judge="rule", examples=20, mean=4, level=4, least=1.5, auc={})
    rules = Rules({"tea": TopicInfo(forms=[], words=[], style=style)})
    loop, sound = "Arr arr arr " * 8, "Ahoy, there be tea in the hold."

    def generate(pairs):
        rows = []
        for index, prompt in pairs:
            if index is None:
                rows.append((prompt, sound, False, 7.0))
            elif CANDIDATES[index].method == "a":
                rows.append((prompt, loop, True, 4.0))
            else:
                rows.append((prompt, sound, PROMPTS.index(prompt) % 3 > 0, 4.0))
        frame = pl.DataFrame(rows, schema=["prompt_id", "text", "success", "coherence"], orient="row")
        return CLEAN_AND_EDITED[[int(index is not None) for index, _ in pairs]].with_columns(frame)

    limit = allowance(CANDIDATES, PROMPTS, None)
    tuned = search_and_confirm(TABLE, CANDIDATES, PROMPTS, generate, 1, limit, 0, rules)
    assert CANDIDATES[tuned.winner].method != "a" and tuned.confirmed
