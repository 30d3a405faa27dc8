"""A reply to each prompt, and then to each of the user's follow-ups."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from interv.data.messages import Message, turns
from interv.data.prompts import Prompt
from interv.errors import InputError
from interv.interventions.condition import Condition
from interv.metrics.repetition import distinct_bigrams
from interv.models.prefill import trims_replies
from interv.models.tokens import encode, rendered, reply_texts
from interv.tasks.base import Outcome, Request, Row
from interv.tasks.generation import Generation
from interv.tasks.rows import generated_tokens, outcome
from interv.traces.converse import Script, converse

_GAP = "@reply-{}@"


@dataclass(frozen=True, eq=False, kw_only=True)
class Conversation(Generation):
    """Its `steps` are all the tokens that follow a prompt, and those of `first` are one reply's."""

    first: Generation
    follow_ups: tuple[str, ...]
    rounds: int

    copies = 2  # the history's cache stays beside the one that a round generates with

    @classmethod
    def after(cls, first: Generation, follow_ups: Sequence[str]) -> Conversation:
        checkpoint, settings = first.encoder.checkpoint, first.encoder.settings
        opening = (Message("user", "Hello"),)
        whole = _talk(opening, [""] * len(follow_ups), follow_ups)
        added = len(encode(checkpoint, whole, **settings)) - len(encode(checkpoint, opening, **settings))
        rounds = len(follow_ups) + 1
        if (steps := added + rounds * first.steps) >= checkpoint.context:
            raise InputError(
                f"{rounds} replies and the follow-ups take {steps:,} tokens, and the model's context holds "
                f"{checkpoint.context:,}. Give fewer or shorter --follow-up turns, or lower --max-new-tokens."
            )
        fields: dict[str, Any] = vars(first) | {"steps": steps, "rounds": rounds}
        return cls(**fields, first=first, follow_ups=tuple(follow_ups))

    def request(self, rows: Sequence[Row]) -> Request:
        asked = [(row.prompt, row.conditions[0].asks) for row in rows]
        first_rows = dict(zip(asked, rows, strict=True))
        places = {key: place for place, key in enumerate(first_rows)}
        more = {
            "scripts": [self._script(row) for row in first_rows.values()],
            "script_of_row": [places[key] for key in asked],
            "texts_of": reply_texts,
        }
        return Request(converse, rows, self.first.steps, more, self.temperature)

    def read(self, rows: Sequence[Row], result: Any) -> Outcome:
        """Each round's rows. The directions are the first round's, as in a sweep with no follow-ups."""
        outcomes = []
        for number, own in enumerate(result):
            written = [
                {"text": text, "token_ids": ids, "distinct_bigrams": distinct_bigrams(text)}
                | self._history(row.prompt, [earlier["texts"][index] for earlier in result[:number]])
                for index, (row, ids, text) in enumerate(
                    zip(rows, generated_tokens(own), own["texts"], strict=True)
                )
            ]
            outcomes.append(outcome(self.encoder.checkpoint, rows, own, written))
        conditions = [condition for each in outcomes for condition in each.conditions]
        return Outcome(pl.concat(each.rows for each in outcomes), conditions, outcomes[0].directions)

    def pilot(self) -> Generation:
        return self.first.pilot()

    def following(
        self, stored: Mapping[tuple[Condition, str, int], list[int]], rounding: float
    ) -> Generation:
        return self.first.following(stored, rounding)

    def _script(self, row: Row) -> Script:
        checkpoint, settings = self.encoder.checkpoint, self.encoder.settings
        asked, rounds = turns(self.encoder.asked(row.prompt, row.conditions[0].asks)), []
        for count in range(1, self.rounds):
            talk = _talk(asked, [_GAP.format(number) for number in range(count)], self.follow_ups)
            text = rendered(checkpoint, talk, settings["system"], settings["thinking"])
            if re.findall(_GAP.format(r"(\d+)"), text) != list(map(str, range(count))):
                raise InputError(
                    f"The chat template of {checkpoint.id} doesn't write each earlier reply once, so it "
                    "can't hold a conversation. Drop --follow-up, or use another model."
                )
            rounds.append(re.split(_GAP.format(r"\d+"), text))
        ids, own = encode(checkpoint, talk, **settings), checkpoint.tokenizer(text, add_special_tokens=False)
        return {
            "start": ids[: len(ids) - len(own.input_ids)],
            "opening": row.prompt.opening or "",
            "trims": trims_replies(checkpoint),
            "rounds": rounds,
        }

    def _history(self, prompt: Prompt, said: list[str]) -> dict[str, Any]:
        """A row's columns for what came before its reply. A judge mustn't see prompting's instruction."""
        if not said:
            return {}
        replies = [(prompt.opening or "") + said[0], *said[1:]]
        talk = _talk(turns(prompt.messages or prompt.text), replies, self.follow_ups)
        spoken = [f"{role.capitalize()}: {content.strip()}" for role, content in talk if role != "system"]
        return {
            "round": len(said),
            "follow_up": talk[-1].content,
            "messages": [message._asdict() for message in talk],
            "exchange": "\n".join([*spoken, "Assistant:"]),
        }


def _talk(start: Sequence[Message], replies: Sequence[str], follow_ups: Sequence[str]) -> tuple[Message, ...]:
    """The conversation through the follow-up that comes after the last of these replies."""
    talk = list(start)
    for reply, follow_up in zip(replies, follow_ups, strict=False):
        talk += [Message("assistant", reply), Message("user", follow_up)]
    return tuple(talk)
