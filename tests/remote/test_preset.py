"""The headline command. tests/ndif_server/run repeats this file on a bfloat16 server."""

import json
import os

import interv
from tests.support import SMOL, cli


def test_the_llama_preset_sweeps_a_hosted_llama_with_no_weights_and_no_trace_of_the_key(
    tmp_path, monkeypatch, own_cache, server_dtype
):
    from huggingface_hub import hf_hub_download

    for name in ("config.json", "model.safetensors"):  # the server lists what is in the cache that we share
        hf_hub_download(SMOL, name)
    (tmp_path / "presets.toml").write_text(f'[llama3-8b]\ncheckpoints = ["{SMOL}"]')
    monkeypatch.setenv("INTERV_PRESETS", str(tmp_path / "presets.toml"))
    # With this on its path, the client can't open a weights file.
    (tmp_path / "sitecustomize.py").write_text(NO_WEIGHTS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    small = ["--max-prompts", 2, "--max-new-tokens", 6, "--topic", "coffee", "--strength", 0.74]
    small += ["--judge", "none", "--no-side-effects"]
    done = cli("sweep", "--remote", "llama3-8b", *small, "--out", tmp_path / "run", timeout=900)

    assert done.returncode == 0, done.stderr
    assert f"Using {SMOL} for llama3-8b" in done.stderr
    model = json.loads((tmp_path / "run" / "run.json").read_text())["model"]
    assert (model["id"], model["dtype"], model["remote"]) == (SMOL, server_dtype, True)
    rows = interv.load(tmp_path / "run").generations
    assert set(rows["method"]) == {"clean", "prompting", "logit-lens", "steering", "probe", "logit-bias"}
    edited = rows.filter(strength=0.74)
    assert edited["layer"].unique().to_list() == [25]
    assert edited["edit_distance"].is_between(0.3, 1.5).all()
    assert edited.filter(method="logit-lens")["success"].all()
    assert not rows.filter(method="clean")["success"].any()

    key = os.environ["NDIF_API_KEY"]
    assert key not in done.stdout + done.stderr
    assert not any(key.encode() in f.read_bytes() for f in (tmp_path / "run").rglob("*") if f.is_file())
    assert not (tmp_path / "run" / "jobs").exists()


NO_WEIGHTS = """
import safetensors

opened = safetensors.safe_open

def refuse(path, *args, **options):
    assert not str(path).endswith("model.safetensors"), "the client opened the model's weights"
    return opened(path, *args, **options)

safetensors.safe_open = refuse
"""
