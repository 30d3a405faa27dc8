"""One step's attention on an x86 CPU, as weighted sums of rows.

With one query for each head, torch's kernel spends most of its time starting tiny matrix products. The scores
are a weighted sum of the keys' coordinates and the output is one of the values, which is what `embedding_bag`
does at the speed of memory. It takes rows by index, so a prompt's keys and values serve all of its texts.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

GROWTH = 16  # positions; attention reads all the keys that are reserved


class Memory:
    """A layer's keys [·, heads, d, positions] and values [·, heads, positions, d]: prompts', then rows'."""

    def __init__(self, keys: Tensor, values: Tensor, length: int) -> None:
        self.prompt_keys, self.prompt_values = keys.mT.contiguous(), values.contiguous()
        self.keys, self.values = self.prompt_keys[..., :0], self.prompt_values[:, :, :0]
        self.prompt_of_row = torch.arange(len(keys), dtype=torch.int32)
        self.start, self.count, self.room = keys.shape[2], 0, length - keys.shape[2]

    def append(self, keys: Tensor, values: Tensor) -> None:
        """One position for each row."""
        if self.count == self.values.shape[2]:
            more = min(GROWTH, self.room - self.count)
            self.keys, self.values = F.pad(self.keys, (0, more)), F.pad(self.values, (0, 0, 0, more))
        self.keys[..., self.count], self.values[:, :, self.count] = keys[:, :, 0], values[:, :, 0]
        self.count += 1

    def select(self, rows: Tensor) -> None:
        self.keys, self.values = self.keys.index_select(0, rows), self.values.index_select(0, rows)
        self.prompt_of_row = self.prompt_of_row[rows]

    def whole(self) -> tuple[Tensor, Tensor]:
        """Keys and values as transformers has them [rows, heads, positions, d]."""
        parts = (self.prompt_keys.mT, self.keys.mT), (self.prompt_values, self.values)
        keys, values = (torch.cat([a[self.prompt_of_row], b[:, :, : self.count]], 2) for a, b in parts)
        return keys, values

    def attend(self, query: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
        """`F.scaled_dot_product_attention`, where queries that share a head are next to each other."""
        query = query * (query.shape[3] ** -0.5 if scale is None else scale)
        own, prompts = torch.arange(len(query), dtype=torch.int32), self.prompt_of_row
        later = _summed(self.keys, own, query)[..., : self.count]
        scores = torch.cat([_summed(self.prompt_keys, prompts, query), later], 3)
        if mask is not None:
            scores = scores.where(mask, -torch.inf) if mask.dtype == torch.bool else scores + mask
        first, then = scores.softmax(3).split([self.start, self.count], 3)
        return _summed(self.prompt_values, prompts, first) + _summed(self.values, own, then)


def _summed(tables: Tensor, table_of_row: Tensor, weights: Tensor) -> Tensor:
    """weights [rows, ·, ·, n] times the first n lines of each row's table [·, heads, lines, width]."""
    (_, heads, lines, _), count = tables.shape, weights.shape[3]
    starts = (table_of_row[:, None] * heads + torch.arange(heads, dtype=torch.int32)) * lines
    queries = weights.shape[1] * weights.shape[2] // heads
    index = starts.view(-1, 1, 1) + torch.arange(count, dtype=torch.int32).expand(queries, count)
    found = F.embedding_bag(
        index.view(-1, count), tables.flatten(0, 2), mode="sum", per_sample_weights=weights.reshape(-1, count)
    )
    return found.view(*weights.shape[:3], -1)
