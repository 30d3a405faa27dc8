"""Everything in experiments/ that users run, at small size on tiny random models."""

import runpy

import polars as pl
import pytest

import interv
from interv.data.prompts import read_prompts
from interv.models.presets import find_preset
from interv.spec.sweep import make_spec
from tests.random_artifacts import settings_for
from tests.support import ROOT

EXPERIMENTS = ROOT / "experiments"
SPECS = [*sorted(EXPERIMENTS.glob("paper/*.toml")), EXPERIMENTS / "replication.toml"]
TRAINED = ("sae", "tuned-lens", "reft-r1")


@pytest.mark.parametrize("path", SPECS, ids=lambda path: path.stem)
@pytest.mark.slow
def test_a_spec_runs_every_method_that_it_names(tiny, tmp_path, path):
    spec = make_spec(path)
    assert spec.layer in (["all"], [find_preset(spec.model).layer])
    model = tiny({"gpt2": "gpt2", "gemma2-2b": "gemma2"}.get(spec.model, "llama"))
    topics, small = spec.topic[:3], {"max_prompts": 1, "max_new_tokens": 2, "judge": "none", "out": tmp_path}
    for method in set(TRAINED) & set(spec.method):
        small |= settings_for(method, model, 1, tmp_path / "artifacts", topics)
    rows = interv.sweep(
        path, model=model, topic=topics, layer=None if "all" in spec.layer else 1, **small
    ).generations

    assert set(rows["method"]) >= set(spec.method) - {"all"} | {"logit-lens", "steering", "probe"}
    assert set(rows["topic"]) == set(topics)
    for method, alphas in dict(spec.alpha).items():
        assert set(rows.filter(method=method)["alpha"].drop_nulls()) == set(alphas)


@pytest.mark.parametrize(
    ("name", "shown"), [("compare_methods", "within_noise"), ("own_concept", "prompting")]
)
@pytest.mark.slow
def test_an_example_runs(tiny, tmp_path, monkeypatch, capsys, name, shown):
    sweep, small = interv.sweep, {"model": tiny(), "max_prompts": 4, "max_new_tokens": 3, "strength": 0.5}
    monkeypatch.setattr(interv, "sweep", lambda **given: sweep(**given | small, alpha={"logit-bias": 4}))
    monkeypatch.chdir(tmp_path)
    runpy.run_path(EXPERIMENTS / f"examples/{name}.py")
    assert shown in capsys.readouterr().out


def benchmark(tiny, capsys, *args):
    from experiments.benchmark.__main__ import main

    main([*args, "--model", tiny(), "--chat-model", tiny("llama"), "--layer", "1", "--scale", "0.1"])
    return [
        line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines() if "---" not in line
    ][2:]


@pytest.mark.slow
def test_the_benchmarks_rivals_give_the_results_of_interv(tiny, capsys):
    lens, _, *peers, choices, _, _ = benchmark(tiny, capsys, "races", "--only", "grid", "A/B", "steer")
    assert lens[-1] == "2 of 2 texts" and [peer[-1] for peer in peers] == ["48 of 48 texts"] * 3
    assert float(choices[-1].split()[-1]) < 1e-3


@pytest.mark.slow
def test_the_benchmark_times_a_feature_through_each_local_interface(tiny, capsys):
    rows = benchmark(tiny, capsys, "features", "--only", "Steer")
    assert len(rows) == 2 and all(float(seconds) > 0 for row in rows for seconds in row[1:4])


def test_the_control_experiment_scores_on_prompts_that_it_didnt_choose_on(tiny, tmp_path, capsys):
    small = [
        "--choose",
        "1",
        "--score",
        "2",
        "--max-new-tokens",
        "6",
        "--out",
        str(tmp_path / "rows.parquet"),
    ]
    runpy.run_path(EXPERIMENTS / "control.py")["main"](["--model", tiny(), *small])
    rows = pl.read_parquet(tmp_path / "rows.parquet")
    assert rows.group_by("method", "schedule").len()["len"].to_list() == [20] * 8
    assert not set(rows["prompt"]) & {prompt.text for prompt in read_prompts()[:70]}
    assert capsys.readouterr().out.count("| ramp |") == 2


@pytest.mark.parametrize("name, behaviours", [("study", 4), ("llama3-8b", 6)])
def test_a_spec_of_the_distilling_study_plans_each_of_its_arms(tiny, name, behaviours):
    spec = make_spec(EXPERIMENTS / f"distill/{name}.toml").model_copy(update={"remote": None, "layer": []})
    plan = interv.plan_sweep(spec, model=tiny("llama"), max_new_tokens=4)
    assert len(plan.inputs.sampled) == behaviours and len(plan.scored_prompts) == 64 and not plan.skipped
    assert {condition.method for condition in plan.conditions} == {"clean", *spec.method}
