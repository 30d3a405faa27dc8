"""One step's attention on an x86 CPU, as two weighted sums of rows.

With one query for each head, torch's kernel spends most of its time starting tiny matrix products. The scores
are a weighted sum of the keys' coordinates and the output is one of the values, which is what `embedding_bag`
does at the speed of memory. For that, the keys lie with their positions last.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

MOST_QUERIES = 8  # for each key head; more are served well by a matrix product


class CachedKeys(Tensor):
    """Keys [rows, heads, positions, d] that bring this kernel with them, and are plain tensors to all else.

    Naming a new attention in the config would change the code that some models run around it.
    """

    space: Tensor  # [rows, heads, d, at least `positions`], of which they are a view

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            return (_attend if func is F.scaled_dot_product_attention else func)(*args, **kwargs or {})


def cached_keys(space: Tensor, positions: int) -> Tensor:
    keys = space[..., :positions].mT.as_subclass(CachedKeys)
    keys.space = space
    return keys


def _attend(
    query: Tensor,
    key: CachedKeys,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    """`F.scaled_dot_product_attention`"""
    rows, heads, positions, width = key.shape
    queries, step = query.shape[1] * query.shape[2] // heads, value.shape[3]
    room = value.stride(1) // step  # positions that are reserved for each head's values
    reserved = value.shape[1] == heads and value.stride() == (heads * room * step, room * step, step, 1)
    if queries > MOST_QUERIES or dropout_p or is_causal or not reserved or type(key) is not CachedKeys:
        return F.scaled_dot_product_attention(
            query, key.contiguous(), value, attn_mask, dropout_p, is_causal, **options
        )

    def summed(table: Tensor, apart: int, count: int, weights: Tensor) -> Tensor:
        """For each query, a sum of the first `count` of its head's rows, which start every `apart`."""
        starts = torch.arange(0, rows * heads * apart, apart, dtype=torch.int32)
        index = starts.repeat_interleave(queries)[:, None] + torch.arange(count, dtype=torch.int32)
        found = F.embedding_bag(index, table, mode="sum", per_sample_weights=weights.reshape(-1, count))
        return found.view(*query.shape[:3], -1)

    scaled = query * (width**-0.5 if options.get("scale") is None else options["scale"])
    scores = summed(key.space.flatten(0, 2), width, width, scaled)[..., :positions]
    if attn_mask is not None:
        lowest = torch.finfo(scores.dtype).min
        scores = scores.where(attn_mask, lowest) if attn_mask.dtype == torch.bool else scores + attn_mask
    table = value.as_strided(((rows * heads - 1) * room + positions, step), (step, 1))
    return summed(table, room, positions, scores.softmax(3))
