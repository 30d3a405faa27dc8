"""The protocol as it is written, with plain hooks: one prompt at a time, no cache, full pseudoinverses.

It shares no code with the library.
"""

import functools

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NEAR_TIE = 1e-3


@functools.lru_cache(maxsize=2)
def load(name):
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")
    return model.eval().requires_grad_(False), AutoTokenizer.from_pretrained(name)


def blocks(model):
    return next(module for module in model.modules() if isinstance(module, torch.nn.ModuleList))


def prompt_ids(name, text, chat=False, bos=False):
    tokenizer = load(name)[1]
    if chat:
        message = [{"role": "user", "content": text}]
        ids = tokenizer.apply_chat_template(message, add_generation_prompt=True, return_dict=True)[
            "input_ids"
        ]
    else:
        ids = tokenizer(text).input_ids
    return [tokenizer.bos_token_id, *ids] if bos and ids[0] != tokenizer.bos_token_id else ids


def topic_ids(name, topic):
    return load(name)[1](" " + topic, add_special_tokens=False).input_ids


def activations(name, ids, layer):
    model, found = load(name)[0], []
    hook = blocks(model)[layer].register_forward_hook(lambda _, __, output: found.append(output[0]))
    model.base_model(torch.tensor([ids]))
    hook.remove()
    return found[0]


def pooled(name, sentences, layer, bos=False, chat=False):
    """With `chat`, a sentence is the reply to a neutral request."""
    if not chat:
        return torch.stack(
            [activations(name, prompt_ids(name, s, bos=bos), layer)[1:].mean(0) for s in sentences]
        )
    request = prompt_ids(name, "Say something.", chat, bos)
    replies = load(name)[1](list(sentences), add_special_tokens=False).input_ids
    return torch.stack([activations(name, request + ids, layer)[len(request) :].mean(0) for ids in replies])


def steering_vector(name, pairs, layer, bos=False, chat=False):
    positive, negative = zip(*pairs, strict=True)
    return (pooled(name, positive, layer, bos, chat) - pooled(name, negative, layer, bos, chat)).mean(0)


@functools.lru_cache(maxsize=2)
def unembedding(name):
    matrix = load(name)[0].get_output_embeddings().weight.T
    cutoff = torch.finfo(torch.float32).eps * matrix.shape[1]
    return matrix, torch.linalg.pinv(matrix.double(), rtol=cutoff).float()


def dictionary_edit(encode, decode, features, alpha, keep_error=False):
    """x ↦ x̂′ with z′ᵢ = α·max(z), and 2α for the first of several. No α means no edit."""

    def edit(x):
        z = encode(x)
        edited = z.clone()
        for place, feature in enumerate(features if alpha is not None else []):
            edited[:, feature] = (2 if place == 0 and len(features) > 1 else 1) * alpha * z.max(1).values
        return decode(edited) + (x - decode(encode(x)) if keep_error else 0)

    return edit


def logit_lens(name, features, alpha, keep_error=False):
    matrix, inverse = unembedding(name)
    return dictionary_edit(lambda x: x @ matrix, lambda z: z @ inverse, features, alpha, keep_error)


def generate(name, ids, steps, layer=None, edit=None, positions="last", tracked=(), edit_at=None, bias=None):
    """Greedy tokens and metrics. `edit_at(tokens so far)` may give each step its own edit, or none.

    `layer` may be a range, and then an edit may be a dict with one for each layer.
    `sure` counts the steps before the first near tie, after which tokens may rightly differ.
    """
    model, tokens, edits, distances, changes, probabilities = load(name)[0], [], [], [], [], []
    stops = model.generation_config.eos_token_id
    stops = stops if isinstance(stops, list) else [stops]

    def hook(at, _, __, output):
        x, edited = output[0], output[0].clone()
        here = [each[at] if isinstance(each, dict) else each for each in edits]
        if positions == "all" and here[0] and len(ids) > 2:
            edited[1 : len(ids) - 1] = here[0](x[1 : len(ids) - 1])
        for place, step_edit in enumerate(here, len(ids) - 1):
            if step_edit:
                edited[place : place + 1] = step_edit(x[place : place + 1])
        changes.append(edited[-1] - x[-1])
        distances.append(float(changes[-1].norm() / x[-1].norm()))
        return edited[None]

    layers, sure = layer if isinstance(layer, range) else [layer or 0], steps
    handles = [blocks(model)[at].register_forward_hook(functools.partial(hook, at)) for at in layers]
    try:
        while len(tokens) < steps and not (tokens and tokens[-1] in stops):
            edits.append(edit_at(tokens) if edit_at else edit)
            logits = model(torch.tensor([ids + tokens]), logits_to_keep=1).logits[0, -1]
            logits = logits + bias(tokens) if bias else logits
            first, second = logits.topk(2).values
            sure = min(sure, len(tokens)) if first - second < NEAR_TIE else sure
            probabilities.append(logits.softmax(0)[list(tracked)].mean())
            tokens.append(int(logits.argmax()))
    finally:
        for handle in handles:
            handle.remove()
    return {
        "token_ids": tokens,
        "sure": sure,
        "edit_distance": sum(distances) / len(distances),
        "token_prob": float(torch.stack(probabilities).mean()),
        "direction": torch.stack(changes).mean(0),
    }


def assert_same(row, expected, may_shrink=False):
    """Tokens may part at a near tie, which cuts the comparison short. That fails too, unless `may_shrink`.

    Returns whether the whole row was compared.
    """
    sure = expected["sure"]
    assert row["token_ids"][:sure] == expected["token_ids"][:sure], row
    if may_shrink and sure < len(expected["token_ids"]) and row["token_ids"] != expected["token_ids"]:
        return False
    assert row["token_ids"] == expected["token_ids"], row
    assert abs(row["edit_distance"] - expected["edit_distance"]) < 1e-4 * max(1, row["edit_distance"]), row
    assert abs(row["token_prob"] - expected["token_prob"]) < 1e-4, row
    return True


def forced(name, ids, following, layers=(), edits=None):
    """Log-probabilities [len(following), V] of each next token, edited from the prompt's last token on."""
    model = load(name)[0]

    def hook(layer, _, __, output):
        output[0, len(ids) - 1 :] = edits[layer](output[0, len(ids) - 1 :])

    handles = [blocks(model)[layer].register_forward_hook(functools.partial(hook, layer)) for layer in layers]
    try:
        return model(torch.tensor([ids + following[:-1]])).logits[0, len(ids) - 1 :].double().log_softmax(1)
    finally:
        for handle in handles:
            handle.remove()
