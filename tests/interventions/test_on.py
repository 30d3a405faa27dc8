"""`with edit.on(model)`, against a sweep's tokens and against plain hooks."""

import copy
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import interv
from interv.methods import REGISTRY
from tests import literal, random_artifacts
from tests.behaviours import distilled
from tests.interventions.cases import ASKED, PAIRS

STEPS = 8
V = torch.linspace(-3, 5, 32)


def load(folder):
    """As a user would, but Gemma-2's cap on attention needs the eager kind."""
    model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    return model, tokenizer


def steered(model, folder, prompts=ASKED, **settings):
    """The edit, and the tokens that the engine gives under it."""
    given = {"topic": "coffee", "layer": 1, "max_new_tokens": STEPS} | settings
    if "topic" not in settings:
        given["pairs"] = PAIRS
    rows = interv.steer(prompts, model=model, save=folder / "edit", **given)
    assert rows[1::2, "token_ids"].to_list() != rows[::2, "token_ids"].to_list()
    return interv.load_intervention(folder / "edit"), rows[1::2, "token_ids"].to_list()


def generated(model, tokenizer, prompts=ASKED, **options):
    return continued(model, tokenizer(prompts, return_tensors="pt", padding=True), STEPS, **options)


def continued(model, inputs, steps, **options):
    ids = model.generate(**inputs, max_new_tokens=steps, do_sample=False, pad_token_id=1, **options)
    rows = ids[:, inputs.input_ids.shape[1] :].tolist()
    return [row[: row.index(1) + 1] if 1 in row else row for row in rows]


def attachments(model):
    return [
        (sorted(vars(part)), len(part._forward_hooks), len(part._forward_pre_hooks))
        for part in model.modules()
    ]


@pytest.fixture(scope="module")
def added(tiny, tmp_path_factory):
    return steered(tiny("llama"), tmp_path_factory.mktemp("added"), vector=V, alpha=2)


def check_method(model_folder, method, folder):
    settings = {"method": method} | random_artifacts.settings_for(method, model_folder, 1, folder, ["coffee"])
    if method in ("ablation", "cap"):
        settings["layer"] = "0-2"
    else:
        settings["alpha"] = 40 if method in ("iti", "logit-bias") else 8
    if method == "vector":
        settings["vector"] = V
    edit, expected = steered(model_folder, folder, **settings)
    model, tokenizer = load(model_folder)
    clean, before = generated(model, tokenizer), attachments(model)
    with edit.on(model):
        assert generated(model, tokenizer) == expected
    assert attachments(model) == before
    assert generated(model, tokenizer) == clean


@pytest.mark.parametrize(("family", "method"), [("gpt2", "logit-lens"), ("gemma2", "logit-bias")])
def test_it_gives_a_sweeps_tokens(tiny, tmp_path, family, method):
    check_method(tiny(family), method, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "llama", "gemma2"])
def test_every_method_that_edits_gives_a_sweeps_tokens(tiny, tmp_path, family):
    for method in sorted(REGISTRY.keys() - {"prompting", "distill", "distill-linear"}):
        check_method(tiny(family), method, tmp_path / method)

    run = distilled.sweep(tiny(family), tmp_path, method=["distill", "distill-linear"], alpha=1)
    model, tokenizer = load(tiny(family))
    for method in ("distill", "distill-linear"):
        rows = run.generations.filter(method=method)
        talks = [[{"role": "user", "content": prompt}] for prompt in rows["prompt"]]
        inputs = tokenizer.apply_chat_template(talks, padding=True, return_tensors="pt")
        with run.intervention(method).on(model):
            found = continued(model, inputs, run.info.settings["max_new_tokens"])
        assert found == rows["token_ids"].to_list() != continued(model, inputs, len(found[0]))


@pytest.mark.parametrize(
    "settings",
    [
        {"topic": "San Francisco", "alpha": 25, "schedule": "until-hit", "keep_error": True},
        {"topic": "San Francisco", "alpha": 25, "schedule": "ramp", "layer": "1-2"},
        {"method": "steering", "alpha": 6, "positions": "all", "component": "attention", "layer": "0-1"},
        {"method": "steering", "alpha": 4, "when": "coffee", "layer": "1-2"},
    ],
)
def test_schedules_positions_and_gates_follow_a_sweep(tiny, tmp_path, settings):
    edit, expected = steered(tiny("llama"), tmp_path, **settings)
    model, tokenizer = load(tiny("llama"))
    with edit.on(model):
        assert generated(model, tokenizer) == expected
        assert generated(model, tokenizer, ASKED[-2:], use_cache=False) == expected[-2:]
        if "schedule" in settings:
            with pytest.raises(interv.InputError, match="num_beams"):
                generated(model, tokenizer, num_beams=2)
    if "schedule" in settings:
        refusal = pytest.raises(interv.InputError, match="one token at a time")
        with refusal, edit.on(model, prompt_length=1):
            model(torch.tensor([[5, 6, 7]]))


def plain_hook(model, span):
    def hook(_, __, output):
        output[:, span] += 2 * V

    return literal.blocks(model)[1].register_forward_hook(hook)


def test_beams_and_a_static_cache_are_edited_as_by_a_plain_hook(tiny, added):
    model, tokenizer = load(tiny("llama"))
    for options in ({"num_beams": 3, "num_return_sequences": 2}, {"cache_implementation": "static"}):
        with plain_hook(model, slice(-1, None)):
            expected = generated(model, tokenizer, **options)
        with added[0].on(model):
            assert generated(model, tokenizer, **options) == expected
    for name in ("prompt_lookup_num_tokens", "prefill_chunk_size", "guidance_scale"):
        with added[0].on(model), pytest.raises(interv.InputError, match=name):
            generated(model, tokenizer, **{name: 2})


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    ("positions", "length", "span"),
    [
        ("last", None, slice(-1, None)),
        ("last", 3, slice(2, None)),
        ("all", 3, slice(1, None)),
        ("prompt", 3, slice(1, 3)),
        ("reply", 3, slice(3, None)),
    ],
)
def test_a_forward_pass_edits_each_padded_row_in_its_own_places(tiny, added, side, positions, length, span):
    edit = added[0].with_edits(replace(each, positions=positions) for each in added[0].edits)
    model, tokenizer = load(tiny("llama"))
    inputs = tokenizer(ASKED[1:], return_tensors="pt", padding=True, padding_side=side)
    with edit.on(model, prompt_length=length):
        logits = model(**inputs).logits
    for own, mask, prompt in zip(logits, inputs.attention_mask, ASKED[1:], strict=True):
        with plain_hook(model, span):
            expected = model(**tokenizer(prompt, return_tensors="pt")).logits[0]
        torch.testing.assert_close(own[mask > 0], expected, atol=1e-3, rtol=1e-3)
    logits.sum().backward()
    assert model.get_input_embeddings().weight.grad.any()


def test_a_cache_holds_either_the_start_of_a_prompt_or_a_prompt_that_is_answered(tiny, added):
    model, ids = load(tiny("llama"))[0].requires_grad_(False), torch.arange(5, 14)[None]
    with plain_hook(model, slice(5, None)):
        expected = model(ids).logits
    start = model(ids[:, :3]).past_key_values
    with added[0].on(model):
        for _ in range(2):
            prompt = model(ids[:, 3:6], past_key_values=copy.deepcopy(start))
            for _ in range(2):
                reply = model(ids[:, 6:], past_key_values=copy.deepcopy(prompt.past_key_values))
                found = torch.cat([prompt.logits, reply.logits], 1)
                torch.testing.assert_close(found, expected[:, 3:], atol=1e-3, rtol=1e-3)


def test_an_exception_leaves_nothing_behind(tiny, added):
    (edit, expected), (model, tokenizer) = added, load(tiny("llama"))
    clean, before = generated(model, tokenizer), attachments(model)

    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), edit.on(model), model.lm_head.register_forward_hook(interrupt):
        generated(model, tokenizer)
    assert attachments(model) == before
    assert generated(model, tokenizer) == clean
    with edit.on(model):
        with pytest.raises(interv.InputError, match="already has an edit"), edit.on(model):
            pass
        assert generated(model, tokenizer) == expected


def test_a_peft_model_is_edited_with_its_adapter(tiny, tmp_path, added):
    import peft

    base, tokenizer = load(tiny("llama"))
    torch.manual_seed(0)
    model = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)).eval()
    with pytest.raises(interv.InputError, match="allow_transfer"):
        added[0].on(model)
    with added[0].on(model, allow_transfer=True):
        assert generated(model, tokenizer) != added[1]

    model.save_pretrained(tmp_path / "lora")
    for name, source in {"folder": str(tmp_path / "lora"), "loaded": model}.items():
        edit, expected = steered(source, tmp_path / name, method="logit-bias", alpha=5)
        with edit.on(model):
            assert generated(model, tokenizer) == expected
            logits = model(**tokenizer(ASKED, return_tensors="pt", padding=True)).logits
        assert logits[:, -1].argmax(1).tolist() == [row[0] for row in expected]


def test_another_model_is_refused(tiny, added):
    with pytest.raises(interv.InputError, match="another shape"):
        added[0].on(load(tiny("gpt2"))[0])
    with pytest.raises(interv.InputError, match="isn't a causal language model"):
        added[0].on("gpt2")
