"""A key-value cache that writes each step into reserved space, where the default copies itself."""

from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer

from interv.models.attention import cached_keys
from interv.models.kernels import X86

KEYS_GROW_BY = 16  # positions, where they lie last: attention then reads all that are reserved


class _ReservedLayer(DynamicLayer):
    keys: Tensor
    values: Tensor

    def __init__(self, length: int) -> None:
        super().__init__()
        self.length = length

    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        if not self.is_initialized:
            self.lazy_initialization(keys, values)
            self.positions_last = X86 and keys.device.type == "cpu" and keys.dtype == torch.float32
        start = self.get_seq_length()
        self._write(start, keys.detach(), values.detach())
        if start == 0:
            return keys, values
        end = self.keys.shape[2]
        return cached_keys(self._keys.mT, end) if self.positions_last else self.keys, self.values

    def batch_select_indices(self, indices: Tensor) -> None:
        indices = indices.to(self.keys.device)
        self._write(0, self.keys[indices], self.values[indices])

    def shift(self, by: Tensor) -> None:
        """Move each row's padding, which is `by` positions long, from its end to its start."""
        length, device = self.keys.shape[2], self.keys.device
        source = ((torch.arange(length) - by[:, None]) % length)[:, None, :, None].to(device)
        self._write(0, self.keys.take_along_dim(source, 2), self.values.take_along_dim(source, 2))

    def _write(self, start: int, keys: Tensor, values: Tensor) -> None:
        (rows, heads, _, width), end = keys.shape, start + keys.shape[2]
        if start == 0:
            self._values = values.new_empty(*values.shape[:2], self.length, values.shape[3])
        if start == 0 or end > self._keys.shape[2]:
            if self.positions_last:
                space = keys.new_empty(rows, heads, width, end + KEYS_GROW_BY - end % KEYS_GROW_BY).mT
            else:
                space = keys.new_empty(rows, heads, self.length, width)
            if start:
                space[:, :, :start] = self.keys
            self._keys: Tensor = space
        self._keys[:, :, start:end], self._values[:, :, start:end] = keys, values
        self.keys, self.values = self._keys[:, :, :end], self._values[:, :, :end]


def reserved_cache(layers: int, length: int) -> Cache:
    return Cache(layers=[_ReservedLayer(length) for _ in range(layers)])
