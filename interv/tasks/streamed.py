"""Continuing a prompt, and showing the reply as it grows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from interv.interventions.condition import Condition
from interv.models.tokens import reply_texts
from interv.tasks.base import Request, Row
from interv.tasks.generation import Generation
from interv.traces.generate import decide


@dataclass(frozen=True, eq=False, kw_only=True)
class Streamed(Generation):
    show: Callable[[Condition, str], None] | None  # it runs inside the trace, so it can't go to NDIF

    def request(self, rows: Sequence[Row]) -> Request:
        request = super().request(rows)
        return request._replace(more={"force": partial(self._decide, rows)}) if self.show else request

    def _decide(self, rows: Sequence[Row], logits: Tensor, step: int, state: Any) -> tuple[Tensor, Tensor]:
        chosen, goes_on = decide(logits, step, state)
        assert self.show
        tokenizer, stops = self.encoder.checkpoint.tokenizer, self.encoder.checkpoint.stop_tokens
        for place in state["live"].nonzero()[:, 0].tolist():
            row, ids = (
                rows[int(state["rows"][place])],
                [*state["history"][place].tolist(), int(chosen[place])],
            )
            self.show(row.conditions[0], reply_texts(tokenizer, stops, [row.ids], [ids])[0])
        return chosen, goes_on
