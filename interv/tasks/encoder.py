"""A sweep's prompts as tokens."""

from dataclasses import dataclass, field
from typing import Any

from interv.data.choices import sides
from interv.data.messages import Message, Text, turns
from interv.data.prompts import Prompt
from interv.interventions.condition import Ask
from interv.models.chat import marks
from interv.models.checkpoint import Checkpoint
from interv.models.prefill import encode_prefilled
from interv.models.tokens import encode, encode_pair, with_prefix


@dataclass(frozen=True, eq=False)
class Encoder:
    checkpoint: Checkpoint
    settings: dict[str, Any]  # bos, chat, system and thinking
    _known: dict[tuple[str, tuple[Ask, ...]], list[int]] = field(default_factory=dict)

    @property
    def for_fits(self) -> dict[str, Any]:
        """--system belongs to the scored prompts. In pairs it would enter the negatives too."""
        return self.settings | {"system": None}

    def prompt(self, prompt: Prompt, asks: tuple[Ask, ...] = ()) -> list[int]:
        """The tokens after which the model's own begin."""
        if (prompt.id, asks) not in self._known:
            self._known[prompt.id, asks] = self._encode(prompt, asks)
        return self._known[prompt.id, asks]

    def asked(self, prompt: Prompt, asks: tuple[Ask, ...]) -> Text:
        """The prompt with prompting's words in their places."""
        text: Text = prompt.messages or prompt.text
        for ask in reversed(asks):
            text = self._with_words(text, ask)
        return text

    def _with_words(self, text: Text, ask: Ask) -> Text:
        if ask.placement != "system":
            words = ask.words + "\n\n" if ask.placement else ask.words
            text = with_prefix(self.checkpoint, text, words)
        if ask.placement in (None, "user"):
            return text
        own = [turn.content for turn in turns(text) if turn.role == "system"]
        system = [*(own or filter(None, [self.settings["system"]])), ask.words]
        before = [Message("system", "\n\n".join(system))] if marks(self.checkpoint).system else []
        for request, reply in ask.shown:
            before += [Message("user", request), Message("assistant", reply)]
        return *before, *(turn for turn in turns(text) if turn.role != "system")

    def _encode(self, prompt: Prompt, asks: tuple[Ask, ...]) -> list[int]:
        text = self.asked(prompt, asks)
        if prompt.foil:
            ids, start, _ = encode_pair(self.checkpoint, sides(prompt, text)[0], **self.settings)
            return ids[:start]
        if prompt.opening:
            return encode_prefilled(self.checkpoint, text, prompt.opening, **self.settings)
        return encode(self.checkpoint, text, **self.settings)
