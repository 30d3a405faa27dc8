"""The SAE method against sae-lens's own `encode` and `decode`."""

import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sae_lens import SAE
from safetensors.torch import load_file, save_file

from interv import find_features
from interv.artifacts import sae_releases
from interv.data.pairs import pairs_for
from interv.methods import sae as method
from interv.topics import resolve_topic
from tests import literal
from tests.random_artifacts import save_sae
from tests.support import small_sweep

CENTRED = {"model_from_pretrained_kwargs": {"center_writing_weights": True}}
pytestmark = pytest.mark.filterwarnings("ignore:\\nThis SAE has non-empty")


def literal_edit(folder, feature, alpha, keep_error):
    sae = SAE.load_from_disk(folder, dtype="float32").requires_grad_(False)
    edit = literal.dictionary_edit(sae.encode, sae.decode, [feature], alpha, keep_error)
    if not sae.cfg.metadata.model_from_pretrained_kwargs:
        return edit
    return lambda x: edit(x - x.mean(1, keepdim=True)) + x.mean(1, keepdim=True)


def check(run, model, folder, bos=False):
    rows = run.generations.filter(method="sae").to_dicts()
    whole = 0
    for row in rows:
        edit = literal_edit(folder, row["feature"], row["alpha"], row["keep_error"])
        ids, tracked = (
            literal.prompt_ids(model, row["prompt"], bos=bos),
            literal.topic_ids(model, row["topic"]),
        )
        expected = literal.generate(model, ids, 5, row["layer"], edit, row["positions"], tracked)
        whole += literal.assert_same(row, expected)
    assert whole > 0.7 * len(rows) > 0


def sweep(model, folder, sae, **changes):
    chosen = {"topic": ["coffee", "snow"], "feature": {"Coffee": 3, "snow": 70}}
    base = {"method": "sae", "sae": sae, "max_new_tokens": 5, "max_prompts": 2, "alpha": 6.0}
    return small_sweep(model, folder, **base | chosen | changes)


@pytest.mark.parametrize("architecture", sae_releases.ARCHITECTURES)
@pytest.mark.parametrize(
    "config",
    [
        {"apply_b_dec_to_input": False},
        {"metadata": CENTRED},
        {"normalize_activations": "layer_norm"},
        {"normalize_activations": "constant_norm_rescale", "metadata": CENTRED},
    ],
    ids=["plain", "centred", "layer norm", "constant norm"],
)
def test_tokens_equal_those_through_sae_lens(tiny, tmp_path, architecture, config):
    folder = save_sae(tmp_path / "sae", tiny(), 1, architecture, **config)
    run = sweep(tiny(), tmp_path, folder)
    assert set(run.generations.filter(method="sae")["feature"]) == {None, 3, 70}
    check(run, tiny(), folder)


@pytest.mark.parametrize(
    ("family", "config", "options"),
    [
        ("llama", {"architecture": "topk", "rescale_acts_by_decoder_norm": True}, {"positions": "all"}),
        ("gemma2", {"dtype": "bfloat16"}, {"keep_error": [True, False]}),
        ("gpt2", {"normalize_activations": "layer_norm"}, {"keep_error": True, "alpha": [], "strength": 1.0}),
    ],
)
def test_options_equal_those_through_sae_lens(tiny, tmp_path, family, config, options):
    folder = save_sae(tmp_path / "sae", tiny(family), 1, **config)
    check(sweep(tiny(family), tmp_path, folder, **options), tiny(family), folder)


def test_an_sae_that_needs_a_bos_gives_every_method_one(tiny, tmp_path):
    folder = save_sae(tmp_path / "sae", tiny(), 1, metadata={"prepend_bos": True})
    run = sweep(tiny(), tmp_path, folder, method=["sae", "logit-lens"])
    check(run, tiny(), folder, bos=True)
    same = {"method": "logit-lens", "feature": {}}
    texts = [
        found.generations.filter(pl.col("method") != "sae")["text"].to_list()
        for found in (run, *(sweep(tiny(), tmp_path / str(b), [], bos=b, **same) for b in (True, False)))
    ]
    assert texts[0] == texts[1] != texts[2]


@pytest.fixture(scope="module")
def centred(tiny, tmp_path_factory):
    folder = save_sae(tmp_path_factory.mktemp("sae"), tiny(), 1, "standard", metadata=CENTRED)
    return sae_releases.open_sae(folder).file.read()


@settings(derandomize=True, deadline=None, max_examples=25)
@given(constant=st.floats(-100, 100), seed=st.integers(0, 1000))
def test_a_constant_added_to_every_coordinate_changes_no_code_of_a_centred_sae(centred, constant, seed):
    x = torch.randn(6, 32, generator=torch.Generator().manual_seed(seed))
    torch.testing.assert_close(
        method.features(x + constant, centred), method.features(x, centred), atol=1e-4, rtol=0
    )
    uncentred = centred | {"centre": False}
    assert not torch.allclose(method.features(x + 1, uncentred), method.features(x, uncentred), atol=0.1)


def planted(model, folder, feature=17):
    """An SAE in which one feature detects " coffee", a louder one always fires, and the rest never do."""
    save_sae(folder, model, 0, "standard", apply_b_dec_to_input=False)
    coffee = literal.topic_ids(model, "coffee")[0]
    pairs = pairs_for([resolve_topic("coffee")])["coffee"]
    ids = [literal.prompt_ids(model, sentence) for pair in pairs for sentence in pair]
    x = torch.cat([literal.activations(model, row, 0)[1:] for row in ids])
    on_topic = torch.tensor([token == coffee for row in ids for token in row[1:]])
    direction = torch.linalg.solve(x.T.cov() + 1e-3 * torch.eye(32), x[on_topic].mean(0) - x.mean(0))
    weights = load_file(folder / "sae_weights.safetensors")
    weights["W_enc"] = torch.zeros(32, 128)
    weights["b_enc"] = -torch.ones(128)
    weights["W_enc"][:, feature], weights["W_enc"][:, 5] = direction, 10 * direction
    weights["b_enc"][feature], weights["b_enc"][5] = -(x[on_topic] @ direction).quantile(0.15), 1e4
    save_file(weights, folder / "new.safetensors")
    (folder / "new.safetensors").replace(folder / "sae_weights.safetensors")
    return str(folder)


def test_contrast_finds_a_planted_feature_and_gives_another_topic_none(tiny, tmp_path):
    folder = planted(tiny(), tmp_path / "sae")
    run = sweep(tiny(), tmp_path, folder, feature={}, layer=[])
    edited = run.generations.filter(pl.col("alpha").is_not_null())
    assert edited.select("topic", "feature", "layer").unique().rows() == [("coffee", 17, 0)]
    [skipped] = run.info.skipped
    assert skipped.topic == "snow" and "no selective feature" in skipped.reason
    assert find_features("snow", model=tiny(), sae=folder)["chosen_by"].is_null().all()


def test_the_evidence_equals_the_peaks_of_sae_lens_codes(tiny, tmp_path):
    folder = planted(tiny(), tmp_path / "sae")
    found = find_features("coffee", model=tiny(), sae=folder, top=2)
    assert found.select("feature", "selective", "chosen_by").rows() == [
        (17, True, "contrast"),
        (5, False, None),
    ]
    assert found["peaks_on"][0][0] == " coffee"
    sae = SAE.load_from_disk(folder).requires_grad_(False)
    sides = zip(*pairs_for([resolve_topic("coffee")])["coffee"], strict=True)
    for name, sentences in zip(("positive", "negative"), sides, strict=True):
        codes = [sae.encode(literal.activations(tiny(), literal.prompt_ids(tiny(), s), 0)) for s in sentences]
        peaks = torch.stack([code[1:, 17].max() for code in codes])
        assert found[f"{name}_peak"][0] == pytest.approx(float(peaks.mean()), abs=1e-3)
        assert found[f"{name}_rate"][0] == pytest.approx(float((peaks > 0).float().mean()))


def test_several_saes_each_run_at_their_own_layer_with_their_own_feature(tiny, tmp_path):
    first = save_sae(tmp_path / "a", tiny(), 0)
    second = save_sae(tmp_path / "b", tiny(), 0, metadata={"hook_name": "blocks.2.hook_resid_pre"})
    concepts = {"coffee": {"features": {first: 4, "b": 9}}}
    run = sweep(tiny(), tmp_path, [first, second], topic="coffee", feature={}, layer=[], concepts=concepts)
    edited = run.generations.filter(pl.col("alpha").is_not_null())
    assert set(edited.select("artifact", "layer", "feature").rows()) == {(first, 0, 4), (second, 1, 9)}
