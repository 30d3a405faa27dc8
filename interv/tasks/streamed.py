"""A chat's turn on this machine. Its replies show as they grow, and its history isn't read again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from interv.interventions.condition import Condition
from interv.models.tokens import reply_texts
from interv.tasks.base import Outcome, Request, Row
from interv.tasks.generation import Generation
from interv.traces.generate import decide, generate
from interv.traces.history import remember


@dataclass(frozen=True, eq=False, kw_only=True)
class Streamed(Generation):
    show: Callable[[Condition, str], None]
    histories: dict[Any, Any]  # the last turn's tokens and cache, by the edits of a batch's rows

    def request(self, rows: Sequence[Row]) -> Request:
        rows = _clean_first(rows)
        return super().request(rows)._replace(trace=partial(self._generate, rows))

    def read(self, rows: Sequence[Row], result: dict[str, Any]) -> Outcome:
        return super().read(_clean_first(rows), result)

    def _generate(
        self, rows: Sequence[Row], model: Any, layout: Any, batch: Any, edits: Any, new_cache: Any = None
    ) -> dict[str, Tensor]:
        key = tuple(row.conditions[0].edits for row in rows)
        earlier = self.histories.pop(key, None)  # so that Ctrl-C can't leave half of one
        history, new_cache = remember(model, layout, batch, edits, earlier, new_cache)
        found = generate(model, layout, batch, edits, new_cache, force=partial(self._decide, rows))
        self.histories[key] = history
        return found

    def _decide(self, rows: Sequence[Row], logits: Tensor, step: int, state: Any) -> tuple[Tensor, Tensor]:
        chosen, goes_on = decide(logits, step, state)
        tokenizer, stops = self.encoder.checkpoint.tokenizer, self.encoder.checkpoint.stop_tokens
        written, live = torch.cat([state["history"], chosen[:, None]], 1), state["live"]
        for place, ids in zip(state["rows"][live].tolist(), written[live].tolist(), strict=True):
            row = rows[place]
            self.show(row.conditions[0], reply_texts(tokenizer, stops, [row.ids], [ids])[0])
        return chosen, goes_on


def _clean_first(rows: Sequence[Row]) -> list[Row]:
    """Batches are sorted by length, and a row must keep its place in the cache from turn to turn."""
    return sorted(rows, key=lambda row: len(row.conditions[0].edits))
