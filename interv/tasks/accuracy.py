"""A side effect: accuracy on questions whose answers are known."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from interv._util import cache
from interv._util.source import library_key
from interv.data.prompts import Prompt
from interv.interventions.condition import Condition
from interv.metrics.answers import is_right
from interv.metrics.repetition import is_loop
from interv.models.tokens import reply_of
from interv.tasks.base import Outcome, Request, Row, Task, side_effect
from interv.tasks.encoder import Encoder
from interv.tasks.rows import replies
from interv.traces.generate import generate


@dataclass(frozen=True, eq=False)
class Accuracy(Task):
    encoder: Encoder
    questions: list[Prompt]
    steps: int
    source: Any = None

    name = "accuracy"

    def prompts(self, condition: Condition) -> list[Prompt]:
        return self.questions

    def key(self, prompt: Prompt) -> str:
        """A verdict also depends on how long the reply may be, and on how its answer is read."""
        reader = library_key("metrics/answers.py", "metrics/repetition.py", "metrics/success.py")
        return cache.digest(prompt.id, self.steps, reader)[:16]

    def request(self, rows: Sequence[Row]) -> Request:
        return Request(generate, rows, self.steps, scheduled=False)

    def read(self, rows: Sequence[Row], result: dict[str, Any]) -> Outcome:
        checkpoint, found = self.encoder.checkpoint, []
        for row, (ids, text) in zip(rows, replies(checkpoint, rows, result), strict=True):
            finished = ids[-1] in checkpoint.stop_tokens
            if finished or reply_of(checkpoint.tokenizer, ids, row.ids):
                right = is_right(text, row.prompt.target or "", finished, row.prompt.text)
            else:  # the model was still thinking
                right = False if is_loop(checkpoint.tokenizer.decode(ids)) else None
            # A reply that was cut off before its answer has no weight in the mean.
            found.append((text, None, 0) if right is None else (text, float(right), 1))
        return side_effect(self, rows, found)
