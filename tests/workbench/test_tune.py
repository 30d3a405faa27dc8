import itertools

import numpy as np
import polars as pl
import pytest

from interv.errors import InputError
from interv.spec.sweep import DEFAULT_STRENGTHS
from interv.workbench.intervention import load_intervention
from interv.workbench.search import Candidate
from interv.workbench.steer import steer
from interv.workbench.tune import allowance, search_and_confirm, tune

PROMPTS = [f"prompt {number}" for number in range(96)]
CANDIDATES = [
    Candidate(m, (), d, s) for m, d, s in itertools.product("abc", (0.5, 0.75, 0.9), DEFAULT_STRENGTHS)
]
TABLE = pl.DataFrame({"method": [c.method for c in CANDIDATES]}).with_columns(
    topic=pl.lit("t"), layer=1, alpha=1.0, strength=None, artifact=None, feature=None, keep_error=False,
    schedule=pl.lit("always"), positions=pl.lit("last"),
)  # fmt: skip


def simulate(seed, damage=lambda prompt: 0):
    """True success and coherence change that are S-shaped in the dose, and a noisy `generate` for them."""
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
        frame = pl.DataFrame(rows, schema=["prompt", "success", "coherence"], orient="row")
        return frame.with_columns(topic=0, first_hit=1, distinct_bigrams=1.0, judge=pl.lit("j"))

    return success, change, generate


def run(generate, seed=0, limit=None):
    return search_and_confirm(
        TABLE, CANDIDATES, PROMPTS, generate, 1, allowance(CANDIDATES, PROMPTS, limit), seed
    )


def test_a_fifth_of_the_grid_finds_nearly_the_best_true_success():
    regrets = []
    for seed in range(20):
        success, change, generate = simulate(seed)
        tuned = run(generate, seed)
        assert len(tuned.generations) <= tuned.grid / 5
        assert change[tuned.winner] > -1.5
        regrets.append(success[change >= -1].max() - success[tuned.winner])
    assert np.mean(np.array(regrets) <= 0.05) >= 0.8


@pytest.mark.parametrize("limit", [246, 300, 500])
def test_held_out_prompts_take_no_part_in_the_search(limit):
    asked, generate = [], simulate(1)[2]
    tuned = run(lambda pairs: asked.append(pairs) or generate(pairs), limit=limit)
    *search, confirmation = asked
    held_out = {prompt for _, prompt in confirmation}
    assert len(held_out) == 48 and not held_out & {prompt for pairs in search for _, prompt in pairs}
    assert {index for index, _ in confirmation} == {None, tuned.winner}
    everything = [pair for pairs in asked for pair in pairs]
    assert len(set(everything)) == len(everything) == len(tuned.generations) <= limit


def test_a_winner_that_misses_the_budget_on_held_out_prompts_is_not_confirmed():
    first = run(simulate(1)[2])
    assert first.confirmed and "Confirmed" in str(first)
    held_out = set(first.generations.filter("held_out")["prompt"])
    tuned = run(simulate(1, damage=lambda prompt: 3 * (prompt in held_out))[2])
    assert tuned.winner == first.winner and not tuned.confirmed and "misses the budget" in str(tuned)


def test_nothing_qualifies_when_every_edit_breaks_the_budget():
    tuned = run(simulate(1, damage=lambda prompt: 3)[2])
    assert tuned.winner is None and "Nothing qualifies" in str(tuned)


@pytest.mark.usefixtures("loop_judge")
def test_the_saved_winner_repeats_its_held_out_texts(tiny, tmp_path):
    settings = {"model": tiny("llama"), "topic": "coffee", "max_prompts": 8, "max_new_tokens": 6}
    tuned = tune(method="all", layer=[1, 2], strength=[1, 4], budget=5, out=tmp_path, **settings)
    assert {"logit-lens", "probe", "steering"} == set(tuned.candidates["method"])
    assert set(tuned.candidates["schedule"]) == {"always", "until-hit", "ramp"}
    held_out = tuned.generations.filter("held_out", pl.col("method") != "clean")
    again = steer(held_out["prompt"].to_list(), tmp_path)[1::2]
    assert again["token_ids"].equals(held_out["token_ids"])
    assert load_intervention(tmp_path).held_out.success == again["success"].mean() > 0


@pytest.mark.usefixtures("loop_judge")
def test_a_named_control_and_until_hit_are_labelled(tiny, tmp_path):
    settings = {"model": tiny(), "topic": "coffee", "max_prompts": 4, "max_new_tokens": 6, "out": tmp_path}
    said = str(tune(method="logit-bias", schedule="until-hit", budget=9, **settings))
    assert "is a control" in said and "isn't the paper's protocol" in said


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"judge": "none"}, "needs a judge"),
        ({"strength": -1}, "only positive"),
        ({"method": "prompting"}, "can't be tuned"),
        ({"max_prompts": 3}, "at least 4"),
        ({"budget": float("nan")}, "--budget"),
        ({"max_generations": 10}, "at least"),
        ({"out": __file__}, "Can't write"),
    ],
)
def test_bad_input_is_refused_before_the_model_loads(tiny, capsys, settings, message):
    with pytest.raises(InputError, match=message):
        tune(model=tiny(), topic="coffee", **settings)
    assert "Loading" not in capsys.readouterr().err
