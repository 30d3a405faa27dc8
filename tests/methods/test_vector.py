import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gguf import GGUFWriter
from safetensors.torch import save_file

import interv
from interv.errors import InputError
from interv.methods.vector import METHOD
from tests import literal
from tests.support import SHARED, needs_shared, small_sweep

MODEL = SimpleNamespace(layers=4, width=8)
V = torch.randn(4, 8, generator=torch.Generator().manual_seed(0))  # row n is layer n's


def placed(*vectors, layer=(), model=MODEL):
    """The default layers, and what is added where."""
    spec = SimpleNamespace(vector=list(vectors), layer=list(layer))
    default = METHOD.layers(spec, model)
    found = METHOD.artifacts(spec, model, list(layer or range(model.layers)))
    return default, [(artifact.layer, artifact.source.tolist()) for artifact in found]


def rows(*layers):
    return [(layer, V[layer].tolist()) for layer in layers]


def save(path, value, **metadata):
    if path.suffix == ".gguf":
        writer = GGUFWriter(path, "controlvector")
        for name, tensor in value.items():
            writer.add_tensor(name, tensor.numpy())
        writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
        writer.close()
    elif path.suffix == ".svec":
        directions = {layer: v.tolist() for layer, v in value.items()}
        path.write_text(json.dumps({"model_type": "x", "directions": directions, "explained_variances": {}}))
    elif path.suffix == ".safetensors":
        save_file({name: v.clone() for name, v in value.items()}, path, metadata or None)
    elif path.suffix == ".npz":
        np.savez(path, **{name: v.numpy() for name, v in value.items()})
    else:
        torch.save(value, path)
    return path


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("v.gguf", "direction.{}".format),
        ("v.svec", int),
        ("v.pt", int),
        ("v.pt", lambda n: n - 4),
        ("v.npz", "L{}".format),
        ("v.safetensors", "layer_{}".format),
        ("v.safetensors", "model.layers.{}".format),
        ("v.safetensors", "transformer.h.{}".format),
        ("v.safetensors", "blocks.{}.hook_resid_post".format),
        ("v.safetensors", lambda n: f"blocks.{n + 1}.hook_resid_pre"),
    ],
)
def test_each_direction_goes_to_its_own_layer_and_to_no_other(tmp_path, name, key):
    path = save(tmp_path / name, {key(n): V[n] for n in (2, 0)})
    assert placed(path) == ([(0, 2)], rows(0, 2))
    assert placed(path, layer=[1, 2])[1] == rows(2)
    path = save(tmp_path / f"one-{name}", {key(2): V[2]})
    assert placed(path) == ([2], rows(2))
    with pytest.raises(InputError, match="is for layer 2, not 1"):
        placed(path, layer=[1])


@pytest.mark.parametrize("stack", [V, V[:, None].double().numpy(), list(V), torch.cat([V[:1] + 1, V])])
def test_a_stack_has_a_row_for_each_layer_after_any_for_the_embedding(stack):
    assert placed(stack) == ([(0, 1, 2, 3)], rows(0, 1, 2, 3))


def test_a_layer_may_be_named_beside_the_direction_or_by_an_object(tmp_path):
    for given in (
        {"layer": 2, "vector": V[2], "model": "x"},
        save(tmp_path / "v.safetensors", {"v": V[2]}, layer="2"),
        SimpleNamespace(layer_activations={-2: V[2]}, layer_type="decoder_block"),
        SimpleNamespace(directions={2: V[2].numpy(), 3: np.zeros(8)}, model_type="x"),
    ):
        assert placed(given) == ([2], rows(2))


def test_a_vector_that_names_no_layer_is_added_at_each_and_its_files_name_is_only_a_default(
    tmp_path, monkeypatch
):
    everywhere = [(1, V[2].tolist()), (3, V[2].tolist())]
    monkeypatch.setenv("HOME", str(tmp_path))
    save(tmp_path / "vec_layer_2_Tiny-2-7b.pt", {"direction": V[2]})
    for given in (V[2], V[2].numpy(), "~/vec_layer_2_Tiny-2-7b.pt"):
        assert placed(given, layer=[1, 3]) == ([], everywhere)
    assert placed(given, save(tmp_path / "ep20_layer1.pt", V[1])) == ([2, 1], rows(2, 1))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (V[:3], "stack of 4 or 5"),
        ({4: V[0]}, "layers 0 to 3"),
        ({3: V[0], -1: V[1]}, "twice"),
        ({"happy": V[0], "sad": V[1]}, "exactly one tensor"),
        ({"model.layers.2.mlp": V[0]}, "inside a block"),
        ({"blocks.0.hook_resid_pre": V[0]}, "the embedding"),
        ({"layer": [1, 2], "v": V[0]}, "Give one number"),
        (SimpleNamespace(layer_activations={1: V[0]}, layer_type="mlp"), "whole block"),
        ({1: V[0] / 0}, "NaN or infinity"),
        (V * 0, "all zeros"),
        (object(), "isn't an array"),
    ],
)
def test_directions_that_could_land_in_the_wrong_place_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        placed(given)


def test_a_model_or_a_cut_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="not a model"):
        placed(save(tmp_path / "model.gguf", {"token_embd.weight": V}))
    for path in save(tmp_path / "v.gguf", {"direction.1": V[1]}), save(tmp_path / "v.svec", {1: V[1]}):
        path.write_bytes(path.read_bytes()[:-9])
        with pytest.raises(InputError, match="damaged"):
            placed(path)


def test_an_exported_vector_comes_back_at_its_layer_as_a_plain_hook_adds_it(tiny, tmp_path):
    v, out = torch.linspace(-1, 1, 32), tmp_path / "v.gguf"
    settings = {"method": "vector", "topic": "coffee", "judge": "none", "max_new_tokens": 8}
    given = save(tmp_path / "v.pt", {2: v})
    interv.export(model=tiny(), vector=given, layer=2, alpha=3, max_prompts=2, out=out, **settings)
    run = small_sweep(tiny(), tmp_path, vector=out, layer=[1, 2], alpha=1, **settings)
    edited = run.generations.filter(method="vector")
    assert set(edited["layer"]) == {2}
    for row in edited.rows(named=True):
        ids, tokens = literal.prompt_ids(tiny(), row["prompt"]), literal.topic_ids(tiny(), "coffee")
        literal.assert_same(row, literal.generate(tiny(), ids, 8, 2, (3 * v).add, tracked=tokens))


@needs_shared
def test_published_vectors_name_their_layers():
    folder = SHARED / "data" / "vectors"
    qwen, llama = SimpleNamespace(layers=28, width=1536), SimpleNamespace(layers=32, width=4096)
    assert placed(folder / "happy_diffmean.gguf", model=qwen)[0] == [tuple(range(28))]
    assert placed(folder / "vec_ep20_layer15.pt", model=llama)[0] == [15]
