"""Which calls share a job, and the name by which a submitted call is recognised later."""

import hashlib
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import torch
from torch.utils.weak import WeakTensorKeyDictionary

from interv._util import cache
from interv._util.describing import describe
from interv.backends.base import Call
from interv.backends.ndif import limits
from interv.backends.ndif.payload import compress

_SAMPLE_BYTES = 2**22
_measured = WeakTensorKeyDictionary()  # an SAE is in every call, and is read once


@dataclass(frozen=True, eq=False)
class Item:
    call: Call
    name: str
    sizes: dict[int, int]  # compressed bytes, by the tensor's id

    @property
    def tokens(self) -> int:
        return max(self.call.tokens, 1)


def measure(call: Call) -> Item:
    """The name covers code and weights too, so that a job made from an earlier vector is never reused."""
    sizes = {}

    def content(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            digest, sizes[id(value)] = _measure_tensor(value)
            return digest
        if isinstance(value, dict):
            return [[str(key), content(item)] for key, item in value.items()]
        if isinstance(value, list | tuple):
            return [content(item) for item in value]
        return _code(value) if callable(value) else describe(value)

    return Item(call, cache.digest(call.key, content([call.trace, call.args])), sizes)


@lru_cache(maxsize=256)
def _code(function: Any) -> str:
    return cache.digest(describe(function))


def _measure_tensor(tensor: torch.Tensor) -> tuple[str, int]:
    if tensor not in _measured:
        data = tensor.detach().cpu().reshape(-1).clone(memory_format=torch.contiguous_format)
        raw = data.view(torch.uint8).numpy()
        sample = raw[:_SAMPLE_BYTES]
        size = len(compress(sample)) * len(raw) // max(len(sample), 1)
        _measured[tensor] = (
            cache.digest(hashlib.sha256(raw.data).hexdigest(), tensor.shape, tensor.dtype),
            size,
        )
    return _measured[tensor]


@dataclass
class Pack:
    """A job that is being filled."""

    items: list[Item] = field(default_factory=list)
    _tensors: set[int] = field(default_factory=set)
    _bytes: list[int] = field(default_factory=list)

    def add(self, item: Item, most_tokens: int) -> bool:
        """Take the item if there is room. The first always fits."""
        items = [*self.items, item]
        sizes = [*self._bytes, sum(size for key, size in item.sizes.items() if key not in self._tensors)]
        if self.items and (
            sum(i.tokens for i in items) > most_tokens
            or sum(i.call.result_bytes for i in items) > limits.JOB_RESULT_BYTES
            or sum(sizes) - max(sizes) > limits.JOB_BYTES
        ):
            return False
        self.items, self._bytes = items, sizes
        self._tensors.update(item.sizes)
        return True
