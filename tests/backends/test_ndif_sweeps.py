"""Sweeps through the stand-in for NDIF: their jobs, and how each artifact gets there."""

import json
import re
from functools import partial

import pytest
import torch
import zstandard

import interv
from interv.backends.ndif import limits
from interv.engine import job_estimate
from interv.methods import pseudoinverse
from interv.spec.command import flags
from tests.artifacts.hub import TOKEN
from tests.behaviours import distilled
from tests.cli.test_sweep import invoke
from tests.random_artifacts import save_lens, save_reft, save_sae
from tests.remote.comparing import assert_same_rows
from tests.support import small_sweep
from tests.traces.test_generate import few_pairs


@pytest.fixture
def there(ndif, tiny, tmp_path):
    sizes = {"alpha": 4.0, "max_prompts": 2, "max_new_tokens": 3, "topic": "coffee"}
    return partial(small_sweep, None, tmp_path / "there", remote=tiny("llama"), **sizes)


@pytest.fixture
def here(there, tiny, tmp_path, monkeypatch):
    def sweep(**settings):
        monkeypatch.setenv("INTERV_CACHE", str(tmp_path / "local cache"))
        sizes = {name: value for name, value in there.keywords.items() if name != "remote"}
        return small_sweep(tiny("llama"), tmp_path / "here", **sizes | settings)

    monkeypatch.setenv("INTERV_CACHE", str(tmp_path / "cache"))
    return sweep


@pytest.mark.slow
def test_the_default_sweep_takes_five_jobs_besides_its_judges_and_gives_the_local_rows(
    ndif, tiny, tmp_path, monkeypatch
):
    runs = {}
    for place in ("remote", "model"):
        monkeypatch.setenv("INTERV_CACHE", str(tmp_path / f"{place}-cache"))
        runs[place] = interv.sweep(**{place: tiny("llama")}, judge="none", out=tmp_path / place).generations
    assert len(ndif.payloads) <= 5
    assert_same_rows(runs["remote"], runs["model"])


@pytest.mark.slow
def test_artifacts_on_the_hub_and_many_dropped_directions_stay_out_of_requests_and_results(
    ndif, hub, tiny, there, here, monkeypatch
):
    monkeypatch.setattr(pseudoinverse, "SMALL_BYTES", 0)
    model, weight = tiny("llama"), torch.randn(3000, 32, generator=torch.Generator().manual_seed(0))
    save_sae(hub.folder("me/sae"), model, 1, features=8192)
    save_lens(hub.folder("me/lens"), model)
    save_reft(hub.folder("me/reft"), 1, weight, [f"coffee {row}" for row in range(3000)])
    settings = {"sae": "me/sae", "tuned_lens": "me/lens", "reft": "me/reft", "lens_cutoff": 0.7}
    settings |= {"method": ["logit-lens", "tuned-lens", "sae", "reft-r1"], "feature": {"coffee": 1}}
    rows = there(**settings).generations
    assert set(rows["method"]) == {"clean", *settings["method"]}
    assert_same_rows(rows, here(**settings).generations)
    assert max(map(len, ndif.payloads)) < 100_000
    assert not any(
        name in zstandard.decompress(file) for file in ndif.files.values() for name in (b"gram", b"dropped")
    )


def test_an_intervention_saved_from_ndif_holds_its_weights_and_runs_here(
    ndif, hub, tiny, tmp_path, monkeypatch
):
    monkeypatch.setattr(pseudoinverse, "SMALL_BYTES", 0)
    save_lens(hub.folder("me/lens"), tiny("llama"))
    settings = {"tuned_lens": "me/lens", "lens_cutoff": 0.5, "topic": "coffee", "alpha": 9.0, "layer": 1}
    there = interv.steer(
        "Today I", remote=tiny("llama"), save=tmp_path / "saved", max_new_tokens=4, **settings
    )
    hub.close()
    assert there["token_ids"].n_unique() == 2
    assert interv.steer("Today I", tmp_path / "saved", model=tiny("llama"))["token_ids"].equals(
        there["token_ids"]
    )


def test_a_job_refuses_a_file_that_is_not_the_planned_one(hub, tiny, there):
    save_sae(hub.folder("me/sae"), tiny("llama"), 1)
    hub.swap = lambda body: body[:-4] + bytes(4)
    with pytest.raises(interv.RunError, match="isn't the file that was planned with"):
        there(method="sae", sae="me/sae", feature={"coffee": 1})


@pytest.mark.parametrize("private", [False, True])
def test_the_hub_token_is_sent_only_when_it_is_needed_and_asked_for(
    ndif, hub, tiny, there, tmp_path, monkeypatch, private
):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    save_sae(hub.folder("me/sae"), tiny("llama"), 1)
    settings = {"method": "sae", "sae": "me/sae", "feature": {"coffee": 1}}
    if private:
        hub.private.add("me/sae")
        with pytest.raises(interv.InputError, match="me/sae is private.*--send-hub-token"):
            there(**settings)
        assert ndif.payloads == []
    there(**settings, send_hub_token=True)
    assert any(TOKEN.encode() in zstandard.decompress(sent) for sent in ndif.payloads) == private
    assert not any(TOKEN.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize("server", ["public", "stock"])
def test_a_local_artifact_that_cannot_travel_is_refused_or_skipped_before_any_job(
    ndif, tiny, there, tmp_path, monkeypatch, server
):
    if server == "public":
        monkeypatch.setattr(limits, "OWN_BYTES", limits.PUBLIC_BYTES)
    sae = save_sae(tmp_path / "sae", tiny("llama"), 1, features=8192)
    command = f"interv publish {sae} --to OWNER/REPO"
    with pytest.raises(interv.InputError, match=f"is 2.0 MB.*holds 1 MB.*{command}"):
        there(method="sae", sae=sae)
    skipped = interv.plan_sweep(remote=tiny("llama"), method="all", sae=sae).skipped
    assert [command in entry.reason for entry in skipped if entry.method == "sae"] == [True]
    assert ndif.payloads == [] and bool(ndif.refused) == (server == "stock")


def test_a_labs_own_server_takes_a_large_local_artifact_once_a_job(ndif, tiny, there, here, tmp_path):
    ndif.most_bytes = 10**8
    sae = save_sae(tmp_path / "sae", tiny("llama"), 1, features=8192)
    settings = {"method": "sae", "sae": sae, "feature": {"coffee": 1}, "batch_size": 2}
    assert_same_rows(there(**settings).generations, here(**settings).generations)
    assert [round(len(sent) / 1e6) for sent in ndif.payloads] == [0, 2, 2]  # the proof, detection, rows


def test_distill_linear_is_fitted_again_inside_a_job_and_saved_with_no_further_job(
    ndif, tiny, tmp_path, monkeypatch
):
    monkeypatch.setenv("INTERV_CACHE", str(tmp_path / "local cache"))
    here = distilled.sweep(tiny("llama"), tmp_path / "here", method="distill-linear")
    monkeypatch.setenv("INTERV_CACHE", str(tmp_path / "cache"))
    there = distilled.sweep(None, tmp_path / "there", method="distill-linear", remote=tiny("llama"))
    assert_same_rows(there.generations, here.generations)
    jobs = len(ndif.payloads)
    weights = there.intervention("distill-linear").edits[0].shared[1]
    assert len(ndif.payloads) == jobs <= 3
    sent = b"".join(map(zstandard.decompress, ndif.payloads))
    assert weights["bias"].any() and weights["bias"].numpy().tobytes() not in sent


def test_a_run_records_the_runtime_of_every_job_with_failed_ones_and_those_before_a_resume(ndif, there):
    ndif.runtime = 1.5
    ndif.fail = lambda work: len(ndif.payloads) == 2 and "Please try again later."
    there(method="steering")
    run = there(method="steering", alpha=[4.0, 5.0])
    assert list(run.info.ndif_seconds.values()) == [1.5] * len(ndif.payloads)
    assert not (run.folder / "jobs").exists()


def test_a_dry_run_estimates_the_jobs_that_the_sweep_then_takes(ndif, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("INTERV_CACHE", str(tmp_path / "cache"))
    for module in (limits, job_estimate):
        monkeypatch.setattr(module, "JOB_TOKENS", 1000)
    given = {
        "remote": tiny("llama"),
        "method": "steering",
        "topic": "coffee",
        "judge": "none",
        "batch_size": 16,
    }
    given |= {"max_prompts": 12, "max_new_tokens": 2, "side_effects": False}
    (pairs := tmp_path / "pairs.json").write_text(json.dumps(few_pairs("coffee")["coffee"]["pairs"]))
    given["pairs"] = pairs
    shown = invoke("sweep", "--dry-run", *flags(given))
    said = re.search(r"NDIF: about (\d+) jobs \(1 for the proof", shown)
    assert not ndif.payloads
    interv.sweep(**given, out=tmp_path / "run")
    assert len(ndif.payloads) > 5 and int(said[1]) == pytest.approx(len(ndif.payloads), abs=2)
