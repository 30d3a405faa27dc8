"""Guessing where a model keeps its blocks, final norm and head. `proof` checks the guess."""

from __future__ import annotations

import re
from os.path import commonprefix
from typing import Any, TypedDict

import torch
from torch import Tensor, nn

from interv.errors import InputError


class Layout(TypedDict):
    """Plain data that travels with a trace.

    From the last block's output x, the logits are softcap · tanh(scale · head(gain · norm(x)) / softcap).
    A job on NDIF adds two more entries, which `backends.ndif.job` describes.
    """

    blocks: str
    components: dict[str, str]  # the paths within a block, of those that every block has
    norm: str
    head: str
    embedding: str
    embeds_once: bool  # whether no other module reads the token ids
    head_bias: bool
    gain: float
    scale: float
    softcap: float | None
    vocabulary: int  # some models drop their head's last outputs


def refusal(name: str, architecture: str, reason: str) -> InputError:
    return InputError(f"Can't edit {name}, of type {architecture!r}: {reason}. Use another model.")


def find_layout(module: Any, name: str) -> Layout:
    """The layout of a transformers model, which needs no weights and is of no use afterwards."""
    config = module.config.get_text_config(decoder=True)

    def refused(reason: str) -> InputError:
        return refusal(name, module.config.model_type, reason)

    paths = {child: path for path, child in module.named_modules()}
    embedding, head = module.get_input_embeddings(), module.get_output_embeddings()
    if embedding not in paths or head not in paths or not hasattr(head, "weight"):
        raise refused("it has no single embedding and head")

    def nearness(path: str) -> tuple[int, int]:  # a vision tower has blocks too, further from the embedding
        return len(commonprefix([path.split("."), paths[embedding].split(".")])), -path.count(".")

    layers, width = getattr(config, "num_hidden_layers", None), getattr(config, "hidden_size", None)
    stacks = [
        path for child, path in paths.items() if isinstance(child, nn.ModuleList) and len(child) == layers
    ]
    if not stacks:
        raise refused("it has no list with one block for each layer")
    blocks = max(stacks, key=nearness)
    outer = [child for child, path in paths.items() if blocks.startswith(f"{path}.") or not path]
    beside = {child: name for parent in outer for name, child in parent.named_children()}

    norms = [child for child in beside if "Norm" in type(child).__name__]
    if not norms:
        raise refused("it has no final norm")
    norm = min(reversed(norms), key=lambda child: bool(re.search("emb|proj", beside[child])))
    if getattr(head, "in_features", width) != width:
        raise refused("its head doesn't have the width of its blocks")
    try:
        gain, (small, large) = _around_head(module, outer[1:], head, width, config.vocab_size)
    except Exception as error:
        raise refused("its logits don't come from one linear head") from error
    scale = float(small[0]) / _SMALL
    tables = [c for c in beside if isinstance(c, nn.Embedding) and not re.search("pos|wpe", beside[c])]
    return Layout(
        blocks=blocks,
        components=_components(module.get_submodule(blocks)),
        norm=paths[norm],
        head=paths[head],
        embedding=paths[embedding],
        embeds_once=set(tables) <= {embedding},
        head_bias=getattr(head, "bias", None) is not None,
        gain=gain,
        scale=scale,
        softcap=float(large[0]) if large[0] < scale * _LARGE / 2 else None,
        vocabulary=len(small),
    )


def _components(blocks: Any) -> dict[str, str]:
    shared = set.intersection(*({path for path, _ in block.named_modules()} for block in blocks))
    attentions = ("self_attn", "attn", "attention", "self_attention")
    names = {
        "mlp": ("mlp", "feed_forward", "ffn", "block_sparse_moe"),
        "attention": attentions,
        "heads": [
            f"{outer}.{last}" for outer in attentions for last in ("o_proj", "c_proj", "dense", "out_proj")
        ],
    }
    return {
        part: path for part, paths in names.items() if (path := next((p for p in paths if p in shared), None))
    }


_SMALL, _LARGE = 2.0**-30, 2.0**60  # a soft cap leaves the first alone, and turns the second into itself


class _BodyOutput:
    """Stands for what a model's body returns: its last hidden state, and nothing else."""

    def __init__(self, hidden: Tensor) -> None:
        self.last_hidden_state = hidden

    def __getitem__(self, index: int | slice) -> Any:
        return (self.last_hidden_state,)[index]

    def __getattr__(self, name: str) -> None:
        return None


def _around_head(
    module: Any, body: list[Any], head: Any, width: Any, vocabulary: int
) -> tuple[float, Tensor]:
    """The factor on the head's input, and the logits [2, V] that follow a small and a large output of it.

    Families name their scales and caps in many ways, so this asks the model's code and not its config.
    """
    hidden, gains = _BodyOutput(torch.ones(2, 1, width, dtype=torch.float64)), []

    def probe(x: Tensor) -> Tensor:
        gains.append(float(x.mean()))
        return torch.tensor([_SMALL, _LARGE]).double()[:, None, None].repeat(1, 1, vocabulary)

    for part in body:
        part.forward = lambda *args, **kwargs: hidden
    head.forward = probe
    logits = module(input_ids=torch.ones(2, 1, dtype=torch.long), return_dict=True).logits
    return gains[0], logits[:, 0]
