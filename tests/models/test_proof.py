"""The proof refuses a wrong guess, and passes real models in half precision."""

import copy
from dataclasses import replace

import pytest
import torch

from interv.backends.local import LocalBackend
from interv.errors import InputError
from interv.models.checkpoint import open_checkpoint
from interv.models.loaded import loaded_checkpoint
from interv.models.proof import proof_arguments
from interv.traces.proof import prove
from tests import literal
from tests.models import families
from tests.support import FAMILIES, GPT2, SMOL


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("wrong", "reason"),
    [
        ({"scale": 2.0}, "logits aren't its head's reading"),
        ({"softcap": 0.5}, "logits aren't its head's reading"),
        ({"norm": "model.layers.0.mlp"}, "logits aren't its head's reading"),
        ({"embedding": "model.norm"}, "a trial run ended|doesn't pass through"),
    ],
    ids=["scale", "softcap", "norm", "embedding"],
)
def test_a_wrong_layout_is_refused(tiny, wrong, reason, dtype):
    checkpoint = open_checkpoint(tiny("llama"))
    with pytest.raises(InputError, match=reason):
        _ = LocalBackend(replace(checkpoint, layout=checkpoint.layout | wrong), "cpu", dtype, None).model


def changing(name, change):
    return lambda _, args, kwargs: (args, kwargs | {name: change(kwargs[name])})


@pytest.mark.parametrize(
    ("part", "fault", "reason"),
    [
        (
            "model",
            changing("attention_mask", lambda mask: mask if mask is None else mask >= 0),
            "padding a text changes",
        ),
        (
            "model.layers.1",
            changing("past_key_values", lambda _: None),
            "generating with its cache|a trial run ended",
        ),
        ("model.layers.1", lambda _, args, kwargs: ((2 * args[0],), kwargs), "doesn't reach the next block"),
    ],
    ids=["mask", "cache", "edit"],
)
def test_a_model_that_breaks_an_assumption_is_refused(tiny, part, fault, reason):
    model, tokenizer = literal.load(tiny("llama"))
    with model.get_submodule(part).register_forward_pre_hook(fault, with_kwargs=True):
        backend = LocalBackend(loaded_checkpoint(model, tokenizer), None, None, None)
        with pytest.raises(InputError, match=reason):
            _ = backend.model


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_doesnt_excuse_steps_that_are_an_eighth_off(tiny, dtype):
    def scaled(_, args, output):
        return output * 1.125 if output.shape[1] == 1 else output

    model, tokenizer = literal.load(tiny("llama"))
    model = copy.deepcopy(model).to(getattr(torch, dtype))
    assert LocalBackend(loaded_checkpoint(model, tokenizer), None, None, None).model
    model.model.norm.register_forward_hook(scaled)
    with pytest.raises(InputError, match="generating with its cache"):
        _ = LocalBackend(loaded_checkpoint(model, tokenizer), None, None, None).model


@pytest.mark.parametrize("family", FAMILIES)
def test_the_usual_families_pass_with_a_shared_cache(tiny, family):
    """A fault in it would otherwise only make them slower."""
    backend = LocalBackend(open_checkpoint(tiny(family)), "cpu", None, None)
    assert backend.model and backend._options_work


def test_a_second_embedding_that_missed_its_tokens_is_caught(tmp_path):
    checkpoint = open_checkpoint(families.save_model("gemma4_text", tmp_path))
    assert not checkpoint.layout["embeds_once"] and LocalBackend(checkpoint, "cpu", None, None).model
    checkpoint = replace(checkpoint, layout=checkpoint.layout | {"embeds_once": True})
    with pytest.raises(InputError, match="generating with its cache"):
        _ = LocalBackend(checkpoint, "cpu", None, None).model


def test_a_model_that_isnt_causal_is_refused(tmp_path):
    from transformers import T5Config

    T5Config().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="isn't a causal language model"):
        open_checkpoint(str(tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize("name", [GPT2, SMOL, "EleutherAI/pythia-70m-deduped"])
@pytest.mark.parametrize(("dtype", "room"), [("float32", 5e-4), ("bfloat16", 0.125)])
def test_real_models_pass_with_room_to_spare(name, dtype, room):
    checkpoint = open_checkpoint(name)
    with torch.no_grad():
        errors = prove(LocalBackend(checkpoint, "cpu", dtype, None).model, **proof_arguments(checkpoint))[
            "errors"
        ]
    print(name, dtype, errors)
    assert len(errors) == 5 and max(errors.values()) < room
