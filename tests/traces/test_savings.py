"""Work that a batch spares: rows that have ended, and rows that repeat another. The results stay the same."""

import pytest
from polars.testing import assert_frame_equal

from interv.backends.local import LocalBackend
from interv.models import kernels
from interv.traces import generate
from tests.support import PROMPTS, save_tiny_model, small_sweep
from tests.traces.test_generate import check, sweep


@pytest.fixture(scope="module", params=["gpt2", "mistral"])
def curt(request, tmp_path_factory):
    """A model with so many stop tokens that its texts end at all lengths."""
    return save_tiny_model(
        request.param, tmp_path_factory.mktemp("curt"), eos_token_id=list(range(1, 300, 17))
    )


@pytest.fixture
def running(monkeypatch):
    """How many rows pass through the model at each step."""
    counts, choose = [], generate._choose

    def counting(logits, *args):
        counts.append(len(logits))
        return choose(logits, *args)

    monkeypatch.setattr(generate, "_choose", counting)
    return counts


@pytest.fixture
def multiplied(monkeypatch):
    """How many rows each product has, in a model so small that it would otherwise share none."""
    counts, once = [], kernels.once_for_each_row

    def counting(product, x):
        return once(lambda rows: counts.append((rows.shape[:-1].numel(), x.shape)) or product(rows), x)

    monkeypatch.setattr(kernels, "once_for_each_row", counting)
    monkeypatch.setattr(kernels, "FEWEST_WEIGHTS", 0)
    return counts


def test_rows_that_have_ended_leave_and_the_rest_equal_the_literal_equations(curt, tmp_path, running):
    run = sweep(curt, tmp_path, max_new_tokens=26, layer=[0, 1], strength=0.8)
    lengths = run.generations["token_ids"].list.len()
    assert lengths.min() < 8 and lengths.max() == 26
    assert running[-1] < running[-26] / 2
    check(run, curt, steps=26)


@pytest.mark.parametrize(
    "settings",
    [
        {"schedule": ["ramp", "until-hit"], "method": ["logit-lens", "logit-bias"], "alpha": [3, 30]},
        {"temperature": 1.0, "samples": 3, "method": "random", "layer": "0-1"},
        {"side_effects": True, "method": "logit-lens", "keep_error": [True, False]},
    ],
    ids=["schedules", "samples", "side effects"],
)
def test_dropping_them_changes_no_column(curt, tmp_path, monkeypatch, running, settings):
    run = small_sweep(curt, tmp_path / "dropped", max_new_tokens=26, **settings)
    dropped, opened = sum(running), LocalBackend.__init__
    running.clear()

    def as_on_ndif(self, *args):
        opened(self, *args)
        self.generation_options = {}

    monkeypatch.setattr(LocalBackend, "__init__", as_on_ndif)
    whole = small_sweep(curt, tmp_path / "whole", max_new_tokens=26, **settings)
    assert dropped < 0.9 * sum(running)
    for table in ("generations", "summary", "directions"):
        assert_frame_equal(getattr(run, table), getattr(whole, table), abs_tol=1e-4)


def test_doses_that_leave_a_text_alone_share_its_layers_up_to_the_edit(tiny, tmp_path, multiplied):
    alphas = [n * 1e-5 for n in range(1, 6)]
    run = sweep(tiny(), tmp_path, method="steering", alpha=alphas, topic="coffee")
    assert run.generations["token_ids"].n_unique() == len(PROMPTS)
    last_step = [rows for rows, _ in multiplied[-13:]]  # four products in each of three blocks, and the head
    assert last_step == [len(PROMPTS)] * 8 + [len(run.generations)] * 5
    check(run, tiny())


def test_a_start_that_prompts_share_is_multiplied_once(tiny, tmp_path, multiplied):
    start = "The coffee in San Francisco is the thing that my dogs like. " * 4
    run = sweep(tiny("llama"), tmp_path, method="prompting", prompts=[start + each for each in PROMPTS])
    rows, shape = max(multiplied[::-1], key=lambda found: found[1].numel())
    assert rows < 0.6 * shape[:-1].numel()
    check(run, tiny("llama"))
