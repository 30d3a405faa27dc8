"""The published artifacts, as random weights in their exact layouts on a loopback Hub."""

import hashlib
import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from huggingface_hub import constants
from sae_lens import SAE
from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory
from safetensors.torch import save_file

from interv.artifacts import published
from interv.artifacts import sae as saes
from interv.errors import InputError, Unavailable
from interv.methods import find_method
from interv.methods import sae as method
from interv.models.checkpoint import open_checkpoint
from interv.models.presets import presets
from interv.spec.sweep import make_spec
from interv.topics import resolve_topic
from tests.random_artifacts import save_lens, save_reft

GPT2, GEMMA, LLAMA = "openai-community/gpt2", "google/gemma-2-2b", "meta-llama/Llama-3.1-8B"
pytestmark = pytest.mark.filterwarnings("ignore:\\nThis SAE has non-empty")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Files put under `hub.root`/REPO are served, and `hub.downloads` names those that were fetched."""
    state = SimpleNamespace(root=tmp_path / "hub", downloads=[])

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = state.root / self.path.replace("/resolve/main", "").lstrip("/")
            body = path.read_bytes() if path.is_file() else b""
            self.send_response(200 if path.is_file() else 404)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("X-Error-Code", "" if path.is_file() else "EntryNotFound")
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            state.downloads.append(self.path.rpartition("/")[2])
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        host = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", host)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", host + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "downloads"))
        yield state
        server.shutdown()


@pytest.fixture
def find(tiny):
    """A method's artifacts for a checkpoint that has a Hub id and a shape, and nothing behind them."""
    real = open_checkpoint(tiny())

    def artifacts(name, model, layer, width=32, **settings):
        checkpoint = replace(real, id=model, config=SimpleNamespace(hidden_size=width, num_hidden_layers=3))
        return find_method(name).artifacts(make_spec(method=name, **settings), checkpoint, [layer])

    return artifacts


def made(path):
    path.mkdir(parents=True)
    return path


def assert_codes_equal_sae_lens(artifact, x, dtype="float32"):
    sae = SAE.from_pretrained(*artifact.name.split(":"), dtype=dtype).float()
    expected = sae.encode(x - x.mean(1, keepdim=True) if artifact.source["centre"] else x)
    p = {k: v.float() if isinstance(v, torch.Tensor) else v for k, v in artifact.source.items()}
    assert 0 < (expected > 0).float().mean() < 1
    torch.testing.assert_close(method.features(x, p), expected)


def put_gpt2_sae(hub, block):
    folder = made(hub.root / f"jbloom/GPT2-Small-SAEs-Reformatted/blocks.{block}.hook_resid_pre")
    config = {"model_name": "gpt2-small", "hook_point": f"blocks.{block}.hook_resid_pre", "d_in": 32}
    (folder / "cfg.json").write_text(json.dumps(config | {"d_sae": 24576, "dtype": "torch.float32"}))
    shapes = {"W_enc": (32, 24576), "W_dec": (24576, 32), "b_enc": (24576,), "b_dec": (32,)}
    save_file(
        {name: torch.randn(shape) for name, shape in shapes.items()}, folder / "sae_weights.safetensors"
    )


def test_every_presets_sae_is_in_the_registry_for_its_checkpoint_and_layer():
    registry, checked = get_pretrained_saes_directory(), set()
    for preset in presets().values():
        for checkpoint in preset.checkpoints:
            assert published.entry(checkpoint)
            assert bool(published.sae_at(checkpoint, preset.layer)) == (
                "sae" in published.artifacts_for(checkpoint)
            )
            for layer in range(40):
                if name := published.sae_at(checkpoint, layer):
                    release, sae_id = name.split(":")
                    assert published.canonical(registry[release].model) == checkpoint
                    # Neuronpedia numbers GPT-2's SAEs by the block that comes next.
                    source = registry[release].neuronpedia_id[sae_id].split("/")[1]
                    assert int(source.split("-")[0]) == layer + (checkpoint == GPT2)
                    checked.add(release)
    assert len(checked) == 4


def test_gpt2s_sae_is_centred_needs_a_bos_and_is_downloaded_only_when_used(hub, find):
    put_gpt2_sae(hub, 10)
    [artifact] = find("sae", GPT2, 9)
    assert (artifact.name, artifact.layer) == ("gpt2-small-res-jb:blocks.10.hook_resid_pre", 9)
    assert hub.downloads == ["cfg.json"]
    assert artifact.bos and artifact.source["centre"] and not artifact.transfer
    assert_codes_equal_sae_lens(artifact, torch.randn(4, 32) + 2)


def test_table_4_serves_its_own_sae_alone_and_feature_overrides_it(hub, find):
    def feature(layer, topic="coffee", **settings):
        site = SimpleNamespace(spec=make_spec(**settings), artifact=find("sae", GPT2, layer)[0])
        return (method.known_feature(site, resolve_topic(topic)) or [None])[0]

    put_gpt2_sae(hub, 9), put_gpt2_sae(hub, 10)
    assert [feature(8), feature(9), feature(8, "yoga")] == [23472, None, None]
    assert feature(8, feature={"COFFEE": 7}) == 7
    with pytest.raises(InputError, match="fits layer 8, not layer 9"):
        find("sae", GPT2, 9, sae="gpt2-small-res-jb:blocks.9.hook_resid_pre")


def test_gemma_scope_loads_and_serves_the_chat_model_only_as_a_transfer(hub, find):
    with pytest.raises(Unavailable, match="didn't serve google/gemma-scope-2b-pt-res"):
        find("sae", GEMMA, 20, 2304)
    hub.root = hub.root.with_name("other")
    folder = made(hub.root / "google/gemma-scope-2b-pt-res/layer_20/width_16k/average_l0_71")
    encoder = np.zeros((2304, 16384), np.float32)
    encoder[:, :8] = np.random.default_rng(0).normal(size=(2304, 8))
    small = {"b_enc": np.zeros(16384), "b_dec": np.ones(2304), "threshold": np.full(16384, 9.0)}
    np.savez(folder / "params.npz", W_enc=encoder, W_dec=encoder.T, **small)
    with pytest.raises(Unavailable, match=f"--allow-transfer would use that of {GEMMA}"):
        find("sae", GEMMA + "-it", 20, 2304)
    assert find("sae", GEMMA + "-it", 20, 2304, allow_transfer=True)[0].transfer
    [artifact] = find("sae", GEMMA, 20, 2304)
    assert not artifact.transfer and not hub.downloads
    assert published.paper_features(artifact.name)["coffee"] == 15907
    assert_codes_equal_sae_lens(artifact, torch.randn(4, 2304))


def put_llama_scope(hub, width, features):
    folder = hub.root / "fnlp/Llama3_1-8B-Base-LXR-8x/Llama3_1-8B-Base-L25R-8x"
    config = {"d_model": width, "d_sae": features, "hook_point_in": "blocks.25.hook_resid_post"}
    config |= {"jump_relu_threshold": 0.35, "dataset_average_activation_norm": {"in": 3.0}}
    made(folder / "checkpoints")
    (folder / "hyperparams.json").write_text(json.dumps(config))
    return folder / "checkpoints/final.safetensors"


def test_llama_scope_loads_and_stays_in_bfloat16(hub, find):
    shapes = {
        "encoder.weight": (64, 32),
        "decoder.weight": (32, 64),
        "encoder.bias": (64,),
        "decoder.bias": (32,),
    }
    save_file(
        {name: torch.randn(shape).bfloat16() for name, shape in shapes.items()}, put_llama_scope(hub, 32, 64)
    )
    [artifact] = find("sae", LLAMA, 25)
    assert artifact.source["W_enc"].dtype == artifact.source["W_dec"].dtype == torch.bfloat16
    assert_codes_equal_sae_lens(artifact, torch.randn(4, 32), "bfloat16")


def test_on_ndif_llama_scope_is_accepted_and_the_instruct_sae_is_refused_before_any_download(hub, find):
    put_llama_scope(hub, 4096, 32768)
    assert find("sae", LLAMA, 25, 4096, remote="llama3-8b")
    instruct = "meta-llama/Meta-Llama-3-8B-Instruct"
    config = {"model_name": instruct, "hook_name": "blocks.25.hook_resid_post", "architecture": "gated"}
    folder = made(hub.root / "Juliushanhanhan/llama-3-8b-it-res/blocks.25.hook_resid_post")
    (folder / "cfg.json").write_text(json.dumps(config | {"d_in": 4096, "d_sae": 65536, "dtype": "float32"}))
    with pytest.raises(Unavailable, match=f"is 2,147 MB.*interv sweep --model {instruct} --method sae"):
        find("sae", instruct, 25, 4096, remote="llama3-8b")
    assert hub.downloads == ["hyperparams.json", "cfg.json"]


def test_the_published_lens_gives_layer_l_translator_l_plus_one(hub, find, tiny):
    with pytest.raises(Unavailable, match="interv train tuned-lens"):
        find("tuned-lens", GPT2, 0)
    folder = hub.root / "spaces/AlignmentResearch/tuned-lens/lens/gpt2"
    save_lens(folder, tiny(), base_model_name_or_path="gpt2")
    [artifact] = find("tuned-lens", GPT2, 0)
    assert hub.downloads == ["config.json"] and not artifact.transfer
    assert artifact.source["weight"].equal(torch.load(folder / "params.pt")["1.weight"])


def test_the_released_dictionary_serves_the_chat_model_at_layer_20_alone(hub, find):
    weight = torch.randn(3, 32)
    save_reft(hub.root / "pyvene/gemma-reft-2b-it-res", 20, weight, ["a", "b", "c"])
    [artifact] = find("reft-r1", GEMMA + "-it", 20)
    assert not hub.downloads and not artifact.transfer
    assert artifact.source["weight"].equal(weight) and artifact.source["concepts"] == ["a", "b", "c"]
    assert find("reft-r1", GEMMA, 20, allow_transfer=True)[0].transfer
    with pytest.raises(Unavailable, match="at layer 19 .*layer 20"):
        find("reft-r1", GEMMA + "-it", 19)


def test_a_transformers_block_name_is_that_blocks_output():
    hooks = ["transformer.h.4", "model.layers.4", "blocks.4.hook_resid_post", "blocks.5.hook_resid_pre"]
    assert {saes._layer("", {"metadata": {"hook_name": hook}}) for hook in hooks} == {4}
