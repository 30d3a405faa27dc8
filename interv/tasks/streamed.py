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
from interv.traces.converse import _copier, _read
from interv.traces.generate import decide, generate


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
        key, history = tuple(row.conditions[0].edits for row in rows), None
        # A gate reads the whole prompt before it edits any of it, and a user's trace may do anything.
        if new_cache and not any(edit["gate"] or edit["functions"]["trace"] for edit in edits):
            earlier = self.histories.pop(key, None)  # so that Ctrl-C can't leave half of one
            history = _read(model, layout, batch, edits, [row.ids[:-1] for row in rows], earlier, new_cache)
            new_cache = _copier(history[1], new_cache)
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
