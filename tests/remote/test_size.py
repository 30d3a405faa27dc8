import os
from pathlib import Path

import interv
from tests.remote.comparing import assert_same_rows
from tests.support import GPT2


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
    root = Path(os.environ.get("NDIF_LOCAL_DIR", "~/.cache/ndif")).expanduser()
    crossings = int((root / "home/last-socket-bytes").read_text()) / (len(there.generations) * 2 * 50257 * 4)
    assert 0.9 < crossings < 3
