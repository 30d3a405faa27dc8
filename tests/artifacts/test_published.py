"""The published artifacts, as random weights in their exact layouts on a loopback Hub."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from sae_lens import SAE
from sae_lens.loading import pretrained_sae_loaders as loaders
from sae_lens.loading.pretrained_sae_loaders import sparsify_disk_loader
from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory
from transformers import LlamaConfig

import interv
from interv.artifacts import published, sae_releases
from interv.artifacts import sae as saes
from interv.backends import deferred
from interv.errors import InputError, Unavailable
from interv.methods import find_method
from interv.methods import sae as method
from interv.models.checkpoint import open_checkpoint
from interv.models.presets import presets
from interv.spec.sweep import make_spec
from interv.topics import resolve_topic
from tests.artifacts.hub import (
    put_andyrdt,
    put_gemma_scope,
    put_gemma_scope_2,
    put_goodfire,
    put_gpt2_sae,
    put_instruct_sae,
    put_llama_scope,
    save_sparsify,
)
from tests.random_artifacts import save_lens, save_reft, save_sae

GPT2, GEMMA, LLAMA = "openai-community/gpt2", "google/gemma-2-2b", "meta-llama/Llama-3.1-8B"
INSTRUCT = "meta-llama/Llama-3.1-8B-Instruct"
pytestmark = pytest.mark.filterwarnings("ignore:\\nThis SAE has non-empty")


@pytest.fixture
def find(tiny):
    """A method's artifacts for a checkpoint that has a Hub id and a shape, and nothing behind them."""
    real = open_checkpoint(tiny())

    def artifacts(name, model, layer, width=32, **settings):
        checkpoint = replace(real, id=model, config=LlamaConfig(hidden_size=width, num_hidden_layers=3))
        return find_method(name).artifacts(make_spec(method=name, **settings), checkpoint, [layer])

    return artifacts


def assert_codes_equal_sae_lens(artifact, x, dtype="float32", sae=None):
    sae = (SAE.from_pretrained(*artifact.name.split(":"), dtype=dtype) if sae is None else sae).float()
    expected = sae.encode(x - x.mean(1, keepdim=True) if artifact.source["centre"] else x)
    p = {k: v.float() if isinstance(v, torch.Tensor) else v for k, v in artifact.source.items()}
    assert 0 < (expected > 0).float().mean() < 1
    torch.testing.assert_close(method.features(x, p), expected)
    torch.testing.assert_close({name: p[name] for name in sae.state_dict()}, dict(sae.state_dict()))


def test_every_published_sae_is_in_the_registry_for_its_checkpoint_and_layer():
    registry, checked = get_pretrained_saes_directory(), set()
    assert all(published.entry(name) for preset in presets().values() for name in preset.checkpoints)
    for checkpoint in published._data()["checkpoints"]:
        for layer, name in published.saes(checkpoint).items():
            release, sae_id = name.split(":")
            assert published.canonical(registry[release].model) == checkpoint
            assert release in published.artifacts_for(checkpoint)["sae"]
            if source := registry[release].neuronpedia_id[sae_id]:
                # Neuronpedia numbers GPT-2's SAEs by the block that comes next.
                assert int(source.split("/")[1].split("-")[0]) == layer + (checkpoint == GPT2)
            else:
                assert f"/layer_{layer}_" in registry[release].saes_map[sae_id]
            checked.add(release)
    assert len(checked) == 17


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


@pytest.mark.slow
def test_gemma_scope_loads_and_serves_the_chat_model_only_as_a_transfer(hub, find):
    with pytest.raises(Unavailable, match="didn't serve google/gemma-scope-2b-pt-res"):
        find("sae", GEMMA, 20, 2304)
    put_gemma_scope(hub, 20)
    with pytest.raises(Unavailable, match=f"--allow-transfer would use that of {GEMMA}"):
        find("sae", GEMMA + "-it", 20, 2304)
    assert find("sae", GEMMA + "-it", 20, 2304, allow_transfer=True)[0].transfer
    [artifact] = find("sae", GEMMA, 20, 2304)
    assert not artifact.transfer and not hub.downloads
    assert published.paper_features(artifact.name)["coffee"] == 15907
    assert_codes_equal_sae_lens(artifact, torch.randn(4, 2304))


def test_llama_scope_loads_and_stays_in_bfloat16(hub, find):
    put_llama_scope(hub, 25, 32, 64)
    [artifact] = find("sae", LLAMA, 25)
    assert artifact.source["W_enc"].dtype == artifact.source["W_dec"].dtype == torch.bfloat16
    assert_codes_equal_sae_lens(artifact, torch.randn(4, 32), "bfloat16")


def test_the_instruct_sae_loads(hub, find):
    put_instruct_sae(hub, 32, 64)
    [artifact] = find("sae", "meta-llama/Meta-Llama-3-8B-Instruct", 25)
    assert_codes_equal_sae_lens(artifact, torch.randn(4, 32))


def assert_is_fetched_in_the_job(hub, artifact):
    """The client downloads no weights, and the recipe that it sends gives sae-lens's codes."""
    shared = artifact.shared
    assert list(shared) == [deferred.RECIPES] and set(hub.downloads) <= {"config.json"}
    fetched = SimpleNamespace(name=artifact.name, source=deferred.resolve(None, shared, {}))
    assert_codes_equal_sae_lens(fetched, torch.randn(4, 32))


@pytest.mark.parametrize("kind", ["BatchTopKSAE", "AutoEncoderTopK", "AutoEncoder", "GatedAutoEncoder"])
def test_andyrdts_saes_and_that_librarys_other_kinds_are_fetched_in_the_job(hub, find, kind):
    put_andyrdt(hub, 23, 32, 64, kind)
    assert_is_fetched_in_the_job(hub, *find("sae", INSTRUCT, 23, remote=INSTRUCT))


def test_goodfires_sae_is_fetched_in_the_job(hub, find, monkeypatch):
    def small(*args, **kwargs):
        return config(*args, **kwargs) | {"d_in": 32, "d_sae": 64}

    config = loaders.get_goodfire_config_from_hf
    monkeypatch.setattr(loaders, "get_goodfire_config_from_hf", small)
    monkeypatch.setitem(loaders.NAMED_PRETRAINED_SAE_CONFIG_GETTERS, "goodfire", small)
    put_goodfire(hub, 32, 64)
    assert_is_fetched_in_the_job(hub, *find("sae", INSTRUCT, 19, remote=INSTRUCT))


def test_gemma_scope_2_is_fetched_in_the_job(hub, find):
    put_gemma_scope_2(hub, 40, 32, 64)
    assert_is_fetched_in_the_job(
        hub, *find("sae", "google/gemma-3-27b-it", 40, remote="google/gemma-3-27b-it")
    )


@pytest.mark.parametrize(
    ("model", "depth", "layers"),
    [(INSTRUCT, 32, [23]), ("meta-llama/Llama-3.3-70B-Instruct", 80, [50]), (LLAMA, 32, []), ("a/b", 32, [])],
)
def test_with_no_sae_at_the_usual_layer_the_nearest_one_sets_it(tiny, model, depth, layers):
    checkpoint = replace(open_checkpoint(tiny()), id=model, config=LlamaConfig(num_hidden_layers=depth))
    assert saes.named_layers(make_spec(method="sae", model=model), checkpoint) == layers


def test_an_sae_that_cannot_travel_is_refused_before_its_download(hub, find, monkeypatch):
    put_llama_scope(hub, 25, 32, 32768, stored=(2, 2))
    monkeypatch.delitem(sae_releases._FILES, "llama_scope")
    monkeypatch.setattr("interv.backends.ndif.limits.OWN_BYTES", 1_000_000)
    with pytest.raises(Unavailable, match="over 2.1 MB.*interv publish"):
        find("sae", LLAMA, 25, remote=LLAMA)
    assert "final.safetensors" not in hub.downloads


def test_a_rate_limit_on_the_hub_is_waited_out(hub, find, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda _: None)
    put_llama_scope(hub, 25, 32, 64)
    hub.rate_limited = 3
    assert find("sae", LLAMA, 25)[0].layer == 25


def test_a_release_in_a_layout_that_only_sae_lens_knows_still_loads(hub, find, monkeypatch):
    put_llama_scope(hub, 25, 32, 64)
    monkeypatch.delitem(sae_releases._FILES, "llama_scope")
    [artifact] = find("sae", LLAMA, 25)
    assert "final.safetensors" not in hub.downloads
    assert_codes_equal_sae_lens(artifact, torch.randn(4, 32), "bfloat16")


def test_an_sae_named_by_its_repository_or_a_clone_gets_its_releases_settings(hub, find, tmp_path):
    name, repo = put_gpt2_sae(hub, 9), "jbloom/GPT2-Small-SAEs-Reformatted"
    [artifact] = find("sae", GPT2, 8, sae=f"{repo}:blocks.9.hook_resid_pre")
    assert artifact.name == name and artifact.source["centre"]
    clone = shutil.copytree(hub.root / repo, tmp_path / "GPT2-Small-SAEs-Reformatted")
    assert find("sae", GPT2, 8, sae=str(clone / "blocks.9.hook_resid_pre"))[0].source["centre"]
    gemma = sae_releases.in_registry("google/gemma-scope-2b-pt-res", "layer_20/width_16k/average_l0_71")
    assert published.paper_features(gemma)


def test_a_copy_of_gpt2s_sae_is_centred_under_any_name_here_or_on_the_hub(hub, find, tmp_path):
    put_gpt2_sae(hub, 2, features=64)
    original = hub.root / "jbloom/GPT2-Small-SAEs-Reformatted/blocks.2.hook_resid_pre"
    shutil.copytree(original, hub.root / "me/fork")
    SAE.load_from_disk(shutil.copytree(original, tmp_path / "copy")).save_model(tmp_path / "saved again")
    theirs = SAE.from_pretrained("gpt2-small-res-jb", "blocks.2.hook_resid_pre")
    for name in "me/fork", tmp_path / "copy", tmp_path / "saved again":
        [artifact] = find("sae", GPT2, 1, sae=str(name))
        assert artifact.source["centre"]
        assert_codes_equal_sae_lens(artifact, torch.randn(4, 32) + 2, sae=theirs)


@pytest.mark.parametrize(
    ("model", "block", "own", "centre", "normalise"),
    [
        ("mistral-7b", 8, {}, False, "constant_norm_rescale"),
        ("mistral-7b", 8, {"sae_lens_training_version": "3.2.0"}, False, "none"),
        ("mistral-7b", 9, {}, False, "none"),
        ("gpt2-small", 8, {"model_from_pretrained_kwargs": {}}, True, "none"),
        ("gpt2-small", 8, {"model_from_pretrained_kwargs": {"center_writing_weights": False}}, False, "none"),
    ],
)
def test_only_a_config_like_a_releases_gets_its_settings(tmp_path, model, block, own, centre, normalise):
    config = {"model_name": model, "hook_name": f"blocks.{block}.hook_resid_pre", "d_in": 4, "d_sae": 8}
    (tmp_path / "cfg.json").write_text(json.dumps(config | {"normalize_activations": False} | own))
    use = sae_releases.open_sae(str(tmp_path)).file.settings["use"]
    assert (use["centre"], use["normalise"]) == (centre, normalise)


def test_an_artifact_for_another_commit_of_a_hub_model_is_a_transfer(find, tiny, tmp_path):
    def trained_at(model, revision):
        return save_sae(tmp_path, tiny(), 1, metadata={"model_name": model, "model_revision": revision})

    for revision in open_checkpoint(tiny()).revision, "main", None:
        assert not find("sae", GPT2, 1, sae=trained_at(GPT2, revision))[0].transfer
    with pytest.raises(InputError, match=f"at revision {'a' * 40}.*--allow-transfer"):
        find("sae", GPT2, 1, sae=trained_at(GPT2, "a" * 40))
    assert find("sae", GPT2, 1, sae=trained_at(GPT2, "a" * 40), allow_transfer=True)[0].transfer
    with pytest.raises(InputError, match="--allow-transfer"):  # a folder that only has the Hub model's name
        find("sae", GPT2, 1, sae=trained_at("./gpt2", None))


def test_no_bos_is_forced_on_a_model_that_has_none(tiny, tmp_path):
    checkpoint = open_checkpoint(tiny())
    spec = make_spec(sae=save_sae(tmp_path, tiny(), 1, metadata={"prepend_bos": True}))
    assert saes.find(spec, checkpoint, [1])[0].bos
    checkpoint.tokenizer.bos_token = None
    assert not saes.find(spec, checkpoint, [1])[0].bos


def test_a_sparsify_folder_gives_its_layer_model_and_codes(find, tmp_path):
    folder = save_sparsify(tmp_path, "layers.2", LLAMA)
    [artifact] = find("sae", LLAMA, 2, sae=folder)
    theirs = SAE.load_from_disk(folder, dtype="float32", converter=sparsify_disk_loader)
    assert_codes_equal_sae_lens(artifact, torch.randn(4, 32), sae=theirs)
    with pytest.raises(InputError, match=f"trained on {LLAMA}"):
        find("sae", GEMMA, 2, sae=folder)


@pytest.mark.parametrize(
    ("module", "config", "said"),
    [
        ("layers.2.mlp", {}, "residual-stream"),
        ("layers.2", {"transcode": True}, "transcode"),
        ("layers.2", {"activation": "groupmax"}, "groupmax"),
    ],
)
def test_a_sparsify_folder_that_would_be_misapplied_is_refused(find, tmp_path, module, config, said):
    with pytest.raises(InputError, match=said):
        find("sae", LLAMA, 2, sae=save_sparsify(tmp_path, module, LLAMA, **config))


def test_without_the_hub_all_goes_on_with_what_is_cached(hub, find, tiny):
    put_gpt2_sae(hub, 2, features=64)
    [online] = find("sae", GPT2, 1)
    weights = online.source["W_enc"]
    hub.close()
    [offline] = find("sae", GPT2, 1)
    assert offline.digest == online.digest and offline.source["W_enc"].equal(weights)
    for name, model, layer in [("sae", GEMMA, 20), ("tuned-lens", GPT2, 1), ("reft-r1", GEMMA + "-it", 20)]:
        with pytest.raises(Unavailable, match="The Hub didn't serve.*interv train"):
            find(name, model, layer, 2304)


def test_a_file_that_is_not_the_planned_one_is_refused(hub, find):
    put_gpt2_sae(hub, 2, features=64)
    [artifact] = find("sae", GPT2, 1)
    hub.swap = lambda body: body[:-4] + bytes(4)
    with pytest.raises(InputError, match="isn't the file that was planned with"):
        _ = artifact.source


def test_a_mistyped_path_is_not_looked_for_on_the_hub(hub, tiny, tmp_path, monkeypatch):
    (tmp_path / "artifacts").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="isn't a folder"):
        interv.plan_sweep(model=tiny(), tuned_lens="artifacts/lens")
    assert hub.requests == []
    with pytest.raises(InputError, match="didn't serve nobody/lens.*no folder nobody/lens here"):
        interv.plan_sweep(model=tiny(), tuned_lens="nobody/lens")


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
    assert {saes.layer_of("", {"metadata": {"hook_name": hook}}) for hook in hooks} == {4}
