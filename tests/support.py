"""Tiny random models, and other things that many tests need."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the reference data isn't beside the checkout")

GPT2 = "openai-community/gpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FAMILIES = ["gpt2", "llama", "gemma2", "qwen2", "qwen3", "mistral", "gpt_neox"]
PROMPTS = ["a", "My favorite thing to do is", "Write a short poem about the sea and the wind.", "Today I"]

_CHAT = "{{ bos_token }}{% for m in messages %}User: {{ m.content }}\n{% endfor %}Reply:"


def tiny_tokenizer(adds_bos):
    """Byte-level BPE in which " coffee" is one token and " San Francisco" is two."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    text = "The coffee in San Francisco is the thing that my dogs and a dog like to do about snow today"
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        special_tokens=["<s>", "</s>"], initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator([text], trainer)
    if adds_bos:
        core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=_CHAT
    )


def save_tiny_model(family, folder, seed=0, **changes):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    tokenizer = tiny_tokenizer(adds_bos=family in ("llama", "gemma2", "mistral"))
    shape = {
        "hidden_size": 32,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "max_position_embeddings": 256,
    }
    if family != "gpt2":
        shape |= {"intermediate_size": 64, "num_key_value_heads": 2}
    if family in ("gemma2", "qwen3"):
        shape["head_dim"] = 8
    if family in ("gemma2", "mistral"):
        shape["sliding_window"] = 12  # shorter than the texts, so that it matters
    if family == "gemma2":
        shape |= {"final_logit_softcapping": 3.0, "attn_logit_softcapping": 1.0}
    shape |= {"vocab_size": len(tokenizer) + 3, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
    config = AutoConfig.for_model(family, initializer_range=0.2, **shape | changes)
    torch.manual_seed(seed)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def prompt_file(folder, prompts=PROMPTS):
    path = Path(folder) / "prompts.txt"
    path.write_text("\n".join(prompts), encoding="utf-8")
    return path


def small_sweep(model, folder, **settings):
    """A quick, unjudged sweep over PROMPTS into `folder`/run, whose report has no charts."""
    import interv

    Path(folder).mkdir(parents=True, exist_ok=True)
    place = {} if "remote" in settings else {"model": model}
    defaults = {
        "judge": "none",
        "max_new_tokens": 8,
        "layer": 1,
        "side_effects": False,
        "out": Path(folder) / "run",
    }
    if "prompts" not in settings:
        defaults["prompts"] = prompt_file(folder)
    if "alpha" not in settings:
        defaults["strength"] = [0.5, 1.5]
    with mock.patch("interv.report.page.charts", lambda *_: {}):  # they would take most of the time
        return interv.sweep(**place | defaults | settings)


def cli(*args, **options):
    """Run the installed command in a process of its own."""
    command = [os.path.join(os.path.dirname(sys.executable), "interv"), *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, **options)
