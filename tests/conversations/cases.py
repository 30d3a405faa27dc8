"""Conversations against a loop with plain hooks and transformers' own templates, here or on NDIF."""

from pathlib import Path

import torch

from tests import literal, placed
from tests.support import save_tiny_model, small_sweep

STEPS, FOLLOW_UPS = 6, ["More.", "No, stop! ", "More."]
PROMPTS = ["a", "What is the thing to do?", "Today I like snow"]
V = 0.5 * torch.randn(32, generator=torch.Generator().manual_seed(0))
TEMPLATES = {
    "plain": "{% for m in messages %}{{ m.role[0] }}>{{ m.content }}</s>\n{% endfor %}a>",
    "trims": "{{ bos_token }}{% for m in messages %}{{ m.role[0] }}: {{ m.content | trim }}\n{% endfor %}a:",
    # As Mistral's does, it puts the system's words before the newest request, so the history's start changes.
    "moves": "{% for m in messages if m.role != 'system' %}"
    "{% if loop.last and messages[0].role == 'system' %}{{ messages[0].content }}|{% endif %}"
    "[{{ m.content }}]{% endfor %}>",
}


def chat_model(family, template, folder):
    """A tenth of its tokens end a reply, so rows end at different steps."""
    name = save_tiny_model(family, Path(folder) / "model", eos_token_id=[1, *range(100, 130)])
    (Path(name) / "chat_template.jinja").write_text(TEMPLATES[template])
    return name


def sweep(model, folder, **settings):
    given = {"topic": "coffee", "vector": V, "method": "vector", "alpha": [1.0, 4.0], "prompts": PROMPTS}
    return small_sweep(model, folder, **given | {"follow_up": FOLLOW_UPS, "max_new_tokens": STEPS} | settings)


def by_hand(name, messages, alpha=0.0, positions="last"):
    """Each round's tokens and text, up to the first near tie."""
    model, tokenizer = literal.load(name)
    stops, messages = model.generation_config.eos_token_id, list(messages)
    for follow_up in [*FOLLOW_UPS, None]:
        text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        ids, tokens = tokenizer(text, add_special_tokens=not text.startswith("<s>")).input_ids, []
        first = {"last": len(ids) - 1, "all": 1, "prompt": 1, "reply": len(ids)}[positions]
        span = slice(first, len(ids) if positions == "prompt" else None)

        def edit(x, span=span):
            x = x.clone()
            x[span] += alpha * V
            return x

        with placed.hooked(model, 1, "block", edit):
            while len(tokens) < STEPS and not set(tokens) & set(stops):
                logits = model(torch.tensor([ids + tokens])).logits[0, -1]
                if float(torch.sub(*logits.topk(2).values)) < literal.NEAR_TIE:
                    return
                tokens.append(int(logits.argmax()))
        reply = tokenizer.decode([token for token in tokens if token not in stops], skip_special_tokens=True)
        yield tokens, reply
        messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": follow_up}]


def rounds_equal_a_plain_loop(family, template, folder, remote=False):
    model = chat_model(family, template, folder)
    settings = {"positions": ["last", "all", "prompt", "reply"], "system": "Be good."}
    settings |= {"method": ["vector", "prompting"], "template": "Say {topic}. ", "alpha": {"vector": [1, 4]}}
    rows = sweep(model, folder, **settings, **({"remote": model} if remote else {})).generations
    talks = rows.sort("round").partition_by("method", "alpha", "positions", "prompt")
    compared = 0
    for talk in talks:
        first = talk.row(0, named=True)
        request = ("Say coffee. " if first["method"] == "prompting" else "") + first["prompt"]
        messages = [{"role": "system", "content": "Be good."}, {"role": "user", "content": request}]
        expected = list(by_hand(model, messages, first["alpha"] or 0.0, first["positions"]))
        assert talk["round"].to_list() == [0, 1, 2, 3] and talk["follow_up"].to_list() == [None, *FOLLOW_UPS]
        assert talk.select("token_ids", "text").rows()[: len(expected)] == expected, first
        compared += len(expected)
    assert len(talks) == 10 * len(PROMPTS) and compared > 0.9 * len(rows)
    assert rows.filter(round=3)["text"].n_unique() > 10 and rows["token_ids"].list.len().min() < STEPS
