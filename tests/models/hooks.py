"""Editing any model with plain hooks and none of our code: one prompt, no cache, the model's own logits."""

from contextlib import contextmanager

import torch

NEAR_TIE = 1e-3


def blocks(model):
    """The members of outermost lists, in the order in which a text passes through them."""
    lists = [name for name, child in model.named_modules() if isinstance(child, torch.nn.ModuleList)]
    outermost = [name for name in lists if not any(name.startswith(f"{other}.") for other in lists)]
    members, called = [child for name in outermost for child in model.get_submodule(name)], []
    handles = [member.register_forward_pre_hook(lambda block, _: called.append(block)) for member in members]
    logits_of(model, [5, 6, 7])
    for handle in handles:
        handle.remove()
    return [block for block in called if list(block.parameters())]  # not a list of rotary embeddings


def logits_of(model, ids):
    return model(input_ids=torch.tensor([ids]), use_cache=False).logits[0, -1].float()


@contextmanager
def editing(block, edit, start):
    """Apply `edit` to the block's output [positions, d], from position `start` on."""

    def hook(_, __, output):
        hidden = (output if isinstance(output, torch.Tensor) else output[0]).clone()
        hidden[0, start:] = edit(hidden[0, start:].clone())
        return hidden if isinstance(output, torch.Tensor) else (hidden, *output[1:])

    with block.register_forward_hook(hook):
        yield


def mean_activation(model, block, ids):
    seen = []
    with editing(block, lambda x: seen.append(x) or x, 1):
        logits_of(model, ids)
    return seen[0].mean(0)


def generate(model, block, edit, ids, steps, tracked, stop):
    """Greedy tokens and the mean probability of `tracked`. After a near tie, the tokens so far and None."""
    tokens, probabilities = [], []
    with editing(block, edit, len(ids) - 1):
        while len(tokens) < steps and stop not in tokens:
            logits = logits_of(model, ids + tokens)
            first, second = logits.topk(2).values
            if first - second < NEAR_TIE:
                return tokens, None
            probabilities.append(float(logits.softmax(0)[tracked].mean()))
            tokens.append(int(logits.argmax()))
    return tokens, sum(probabilities) / len(probabilities)
