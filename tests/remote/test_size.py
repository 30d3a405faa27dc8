import interv
from experiments.benchmark.sandbox import last_job
from interv.backends import open_backend
from interv.judges.perplexity import Perplexity
from tests.remote.comparing import assert_same_rows
from tests.support import GPT2, PROMPTS, save_tiny_model, small_sweep


def test_the_default_sweep_on_gpt2_takes_five_small_jobs_and_matches_a_local_one(
    tmp_path, monkeypatch, own_cache, submitted
):
    # tests/backends/test_ndif_budget.py checks that the whole of it needs no more jobs.
    settings = {"judge": "none", "max_new_tokens": 2, "max_prompts": 4, "side_effects": False}
    there = interv.sweep(remote=GPT2, out=tmp_path / "remote", **settings)
    print("Requests, in MB:", [round(size / 1e6, 2) for size in submitted])
    assert len(submitted) <= 5
    assert max(submitted) < 1e6

    monkeypatch.setenv("INTERV_CACHE", str(tmp_path / "another"))
    here = interv.sweep(model=GPT2, device="cpu", out=tmp_path / "local", **settings)
    assert_same_rows(there.generations, here.generations)

    # The last job generated. Logits that a trace reads and assigns would cross three times a step.
    # The total also holds the proof, the prompts' activations and the lens's own logits.
    assert last_job()["bytes"] < 3 * len(there.generations) * 2 * 50257 * 4


def test_a_large_job_sends_the_head_over_the_socket_once_and_no_logits(tmp_path, own_cache):
    model = save_tiny_model("llama", tmp_path / "wide", vocab_size=60_000)
    head, one_position = 32 * 60_000 * 4, 60_000 * 4
    given = {"method": "logit-lens", "topic": "coffee", "alpha": [2, 4, 6, 8], "max_new_tokens": 24}
    there = small_sweep(model, tmp_path / "remote", remote=model, **given).generations
    assert there["token_ids"].list.len().sum() > 300
    assert head < last_job()["bytes"] < head + 40 * one_position  # the proof reads the model's own logits
    assert_same_rows(there, small_sweep(model, tmp_path / "local", **given).generations)

    pairs = [("Today I", f" {prompt} " * times) for prompt in PROMPTS for times in range(1, 6)]
    list(Perplexity(open_backend(model, remote=True)).score(pairs))
    assert head < last_job()["bytes"] < head + 40 * one_position
