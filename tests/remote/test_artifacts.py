"""What artifacts need of NDIF beyond test_parity.py: each release's layout, their size, and training."""

import os
import subprocess

import pytest
import torch
from polars.testing import assert_frame_equal
from sae_lens import SAE

import interv
from interv.artifacts import published
from interv.backends import open_backend
from interv.backends.base import Call, halving
from interv.backends.ndif import limits
from interv.methods import pseudoinverse
from tests.artifacts.hub import (
    put_gemma_scope,
    put_gpt2_sae,
    put_instruct_sae,
    put_llama_scope,
    save_sparsify,
)
from tests.random_artifacts import save_lens, save_reft, save_sae
from tests.remote.comparing import assert_same_rows
from tests.support import ROOT, save_tiny_model, small_sweep

pytestmark = pytest.mark.usefixtures("own_cache")
WEIGHTS = ["sae_weights.safetensors", "final.safetensors", "sae.safetensors", "params.npz", "params.pt"]


def here_and_there(model, tmp_path, monkeypatch):
    for place in ("model", "remote"):
        monkeypatch.setenv("INTERV_CACHE", str(tmp_path / f"{place} cache"))
        yield tmp_path / place, {place: model}


def same_there(model, tmp_path, monkeypatch, hub=None, **settings):
    """The remote rows, which must be the local ones. With `hub`, the client must download no SAE or lens."""
    settings |= {"topic": "coffee", "alpha": 8.0, "max_prompts": 2, "max_new_tokens": 3}
    monkeypatch.setenv("INTERV_CACHE", str(tmp_path / "remote cache"))
    there = small_sweep(None, tmp_path / "remote", remote=model, **settings).generations
    if hub:
        assert {path.name for path in (tmp_path / "downloads").rglob("*.*")}.isdisjoint(WEIGHTS)
    monkeypatch.setenv("INTERV_CACHE", str(tmp_path / "local cache"))
    assert_same_rows(there, small_sweep(model, tmp_path / "local", **settings).generations)
    return there


def test_each_release_is_fetched_inside_the_job(hub, tmp_path, monkeypatch, submitted):
    model = save_tiny_model("llama", tmp_path / "deep", num_hidden_layers=26)
    save_sparsify(hub.folder("eleuther/saes"), "layers.1", model)
    saes = [put_gpt2_sae(hub, 2), put_llama_scope(hub, 1, 32, 32768), put_instruct_sae(hub, 32, 65536)]
    saes.append("eleuther/saes:layers.1")
    save_lens(hub.folder(f"spaces/{published.LENS_SPACE}/lens/deep"), model)
    weight = torch.randn(40, 32, generator=torch.Generator().manual_seed(0)) / 32**0.5
    save_reft(hub.folder("pyvene/reft"), 25, weight, [f"coffee {row}" for row in range(40)])
    entry = {"tuned_lens": "deep", "reft": {"repo": "pyvene/reft", "layers": [25]}}
    monkeypatch.setitem(published._data()["checkpoints"], model, entry)
    monkeypatch.setattr(pseudoinverse, "SMALL_BYTES", 0)  # as for a lens that drops many directions

    settings = {"method": ["sae", "logit-lens", "tuned-lens", "reft-r1"], "sae": saes, "layer": [1, 25]}
    settings |= {"concepts": {"coffee": {"features": dict.fromkeys(saes, 3)}}, "lens_cutoff": 0.5}
    rows = same_there(model, tmp_path, monkeypatch, hub, allow_transfer=True, **settings)
    assert set(rows["artifact"]) == {None, *saes, f"{published.LENS_SPACE}:lens/deep", "pyvene/reft"}
    assert max(submitted) < 200_000


def test_gemma_scope_is_fetched_inside_the_job(hub, tmp_path, monkeypatch, submitted):
    model = save_tiny_model("gemma2", tmp_path / "wide", hidden_size=2304)
    settings = {"method": "sae", "sae": put_gemma_scope(hub, 1), "feature": {"coffee": 3}}
    same_there(model, tmp_path, monkeypatch, hub, allow_transfer=True, **settings)
    assert max(submitted) < 200_000


def test_a_large_local_sae_is_refused_on_a_stock_server_and_sent_once_a_job_to_a_labs_own(
    tiny, tmp_path, monkeypatch, submitted
):
    def restart(**env):
        for action in ("stop-api", "start-api"):
            subprocess.run([ROOT / "tests/ndif_server/server", action], env=os.environ | env, check=True)

    sae = save_sae(tmp_path / "sae", tiny("llama"), 1, features=2**18)
    settings = {"method": "sae", "sae": sae, "feature": {"coffee": 3}, "batch_size": 2}
    with pytest.raises(interv.InputError, match=f"is 6... MB.*interv publish {sae} --to"):
        small_sweep(None, tmp_path, remote=tiny("llama"), topic="coffee", **settings)
    assert not submitted

    restart(LARGE_UPLOADS="1")
    try:
        same_there(tiny("llama"), tmp_path, monkeypatch, **settings)
    finally:
        restart()
    assert [size < 70e6 for size in submitted if size > 1e6] == [True, True]  # detection, and the rows


def test_a_job_that_the_stock_server_fails_to_take_is_split(tiny, monkeypatch, submitted):
    monkeypatch.setattr(limits, "PUBLIC_BYTES", 2_000_000)  # as if the service took less than we think
    vectors = torch.randn(48, 8192)

    def call(rows):
        return Call(lambda model, some: some[:, 0], {"some": vectors[rows]}, str(rows), tag=rows)

    results = list(open_backend(tiny("llama"), remote=True).run([halving(call, list(range(48)))]))
    assert [size > 2**20 for size in submitted] == [True, False, False]
    assert torch.equal(
        torch.cat([result for _, result in sorted(results, key=lambda r: r[0].tag)]), vectors[:, 0]
    )


def test_features_have_the_same_evidence_as_locally(tiny, tmp_path, monkeypatch):
    sae = save_sae(tmp_path / "sae", tiny("llama"), 1, "topk")
    here, there = (
        interv.find_features("coffee", sae=sae, top=3, **place).drop("peaks_on")
        for _, place in here_and_there(tiny("llama"), tmp_path, monkeypatch)
    )
    assert here["positive_peak"].min() > 0
    assert_frame_equal(there, here, abs_tol=1e-3)


def test_an_sae_trains_on_the_servers_text_and_activations_as_on_local_ones(tiny, tmp_path, monkeypatch):
    here, there = (
        SAE.load_from_disk(interv.train_sae(layer=1, tokens=512, k=4, epochs=1, out=folder, **place).folder)
        for folder, place in here_and_there(tiny("llama"), tmp_path, monkeypatch)
    )
    assert there.cfg.metadata.held_out == pytest.approx(here.cfg.metadata.held_out, abs=0.01)
    torch.testing.assert_close(there.W_dec, here.W_dec, atol=0.01, rtol=0)
