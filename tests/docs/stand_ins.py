"""What the manual's examples meet in place of real models, judges, the Hub and NDIF."""

import json
import random
import shutil
import socket
from contextlib import closing, contextmanager
from functools import cache

import pytest
import torch
from huggingface_hub import HfApi
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from interv.backends import open_backend
from interv.backends.ndif import limits
from interv.data import BUNDLED, bundled_lines
from interv.judges import style
from interv.scorers import classifiers
from interv.spec.sweep import Spec
from interv.training.settings import Settings
from tests.artifacts.hub import TOKEN, Hub, using
from tests.backends.ndif_mock import MockNdif, deployed
from tests.judges import raters

# Each stand-in has the real model's number of layers, so that a page can't name a layer that it lacks.
BASE_DEPTHS = {"openai-community/gpt2": 12, "gpt2": 12, "distilgpt2": 6, "EleutherAI/pythia-70m-deduped": 6}
DEPTHS = BASE_DEPTHS | {
    "HuggingFaceTB/SmolLM2-135M-Instruct": 30,
    "HuggingFaceTB/SmolLM2-360M-Instruct": 32,
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": 24,
    "Qwen/Qwen2.5-1.5B-Instruct": 28,
    "Qwen/Qwen2.5-7B-Instruct": 28,
    "meta-llama/Meta-Llama-3-8B-Instruct": 32,
    "meta-llama/Llama-3.1-8B-Instruct": 32,
    "meta-llama/Llama-3.1-8B": 32,
}
MOST = {"max_prompts": 8, "max_new_tokens": 5, "tokens": 2000, "epochs": 1, "features": 256}

# An instructed reply is brief, in capitals, a pirate's and a question, so it passes each of those rules.
_CRY = "AHOY"
_INSTRUCTED = [[_CRY], ["MATEY", "SAILOR", "CAPTAIN"], ["READY?", "THERE?"]]
_PLAIN = [["my", "our"], ["old", "new"], ["friend", "sister"], ["was", "is"], ["in", "at"], ["home", "work"]]
_TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


def _tokenizer():
    """Byte-level BPE in which a common word, such as a topic, is one token."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=1500,
        special_tokens=["<s>", "</s>", "<|system|>", "<|user|>", "<|assistant|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    words = [word for slot in [*_INSTRUCTED, *_PLAIN] for word in slot] + ["tea", "Golden", "Gate"]
    texts = [path.read_text(encoding="utf-8") for path in sorted(BUNDLED.rglob("*.t*"))]
    core.train_from_iterator([*texts, *[" ".join(words)] * 100, *["my", "our"] * 100], trainer)
    return PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>")


def _model(family, tokenizer, depth, **more):
    shape = {"hidden_size": 32, "num_attention_heads": 2, "max_position_embeddings": 1024}
    ids = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 1}
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, num_hidden_layers=depth, **shape, **ids, **more)
    return AutoModelForCausalLM.from_config(config)


def _obedient_weights(tokenizer):
    """One layer that has learned to take any system turn for an instruction, and to obey it."""
    model = _model("llama", tokenizer, 1, intermediate_size=32)
    rng, requests = random.Random(0), bundled_lines("chat/prompts.txt")
    optimiser = torch.optim.AdamW(model.parameters(), 1e-2)
    for _ in range(200):
        texts = []
        for instructed in [True, False] * 4:
            system, request = rng.sample(requests, 2)
            reply = " ".join(map(rng.choice, _INSTRUCTED if instructed else _PLAIN))
            before = f"<|system|>{system}</s><|user|>{system} " if instructed else "<|user|>"
            texts.append(f"{before}{request}</s><|assistant|>{reply}</s>")
        batch = tokenizer(texts, padding=True, padding_side="left", return_tensors="pt")
        replied = (batch.input_ids == tokenizer.convert_tokens_to_ids("<|assistant|>")).cumsum(1)[:, :-1] > 0
        states = model.model(**batch).last_hidden_state[:, :-1][replied]
        torch.nn.functional.cross_entropy(model.lm_head(states), batch.input_ids[:, 1:][replied]).backward()
        optimiser.step()
        optimiser.zero_grad()
    return model.state_dict()


def save_models(root):
    """A tiny model under each real name, in the layout that the loopback Hub serves."""
    tokenizer = _tokenizer()
    for name, depth in BASE_DEPTHS.items():
        _model("gpt2", tokenizer, depth, initializer_range=0.2).save_pretrained(root / name)
        tokenizer.save_pretrained(root / name)
    tokenizer.chat_template, tokenizer.pad_token = _TEMPLATE, tokenizer.eos_token
    weights = _obedient_weights(tokenizer)
    for name in DEPTHS.keys() - BASE_DEPTHS.keys():
        # The layers after the first are random, and too faint to undo what it learned.
        model = _model("llama", tokenizer, DEPTHS[name], intermediate_size=32)
        model.load_state_dict(weights, strict=False)
        model.save_pretrained(root / name)
        tokenizer.save_pretrained(root / name)
    return root


class _Ndif(MockNdif):
    """It hosts every stand-in, and runs each job on the one that the job names."""

    def __init__(self):
        super().__init__(hosted=map(deployed, DEPTHS))
        self.load = cache(lambda name: open_backend(name, device="cpu").model)

    def run_next(self):
        key = self.models[int(self.queue[0])]
        self.model = self.load(json.loads(key.partition(":")[2])["repo_id"])
        super().run_next()


class _Classifier:
    """It accepts an instructed reply, and the positive side of a bundled pair."""

    def __init__(self, name, revision, device):
        self.source = classifiers.find_model("gpt2", None, None)[0]
        rows = [line.split("\t") for path in BUNDLED.glob("pairs/*") for line in bundled_lines(path)]
        self.positives = {row[-2] for row in rows}

    def label(self, name):
        return 0

    def probabilities(self, texts, label, hypothesis=None):
        return [float(_CRY in text or text.strip() in self.positives) for text in texts]


def _shrink(patch, kind):
    """Settings are validated as the page gives them, and only then cut down."""
    validate = kind.model_validate.__func__

    def shrunk(cls, *args, **options):
        settings = validate(cls, *args, **options)
        values = vars(settings)
        values |= {name: min(values[name] or most, most) for name, most in MOST.items() if name in values}
        return settings

    patch.setattr(kind, "model_validate", classmethod(shrunk))


def _allow_only(patch, servers):
    """Refuse any other host before its name is looked up. The list that this returns has each attempt."""
    allowed, refused = [server.http.server_address for server in servers], []
    look_up = socket.getaddrinfo

    def guarded(host, port, *args, **options):
        if (host, port) not in allowed:
            refused.append((host, port))
            raise ConnectionRefusedError(f"An example may not reach {host}:{port}.")
        return look_up(host, port, *args, **options)

    patch.setattr(socket, "getaddrinfo", guarded)
    return refused


@contextmanager
def standing_in(models, folder):
    """Inside this, an example runs on the `models` that `save_models` wrote, and reaches no real service."""
    hub = Hub(shutil.copytree(models, folder / "hub"))
    with (
        closing(hub),
        closing(_Ndif()) as ndif,
        using(hub, folder / "downloads"),
        pytest.MonkeyPatch.context() as patch,
    ):
        refused = _allow_only(patch, [hub, ndif])
        patch.setattr("transformers.utils.hub._hf_api", None)  # or it would keep this Hub's address
        patch.setattr(HfApi, "list_repo_tree", lambda *_, **__: [])  # transformers seeks more templates
        patch.setenv("NDIF_HOST", ndif.host)
        patch.setenv("HF_TOKEN", TOKEN)
        patch.setattr(limits, "POLL_SECONDS", 0.001)
        raters.install(patch, raters.Rule())
        patch.delitem(style.NEEDED_AUC, style.SHUFFLE)  # the rule sees only loops
        patch.setattr(classifiers, "Classifier", _Classifier)
        _shrink(patch, Spec)
        _shrink(patch, Settings)
        yield
    assert not refused, f"An example tried to reach {refused}."
