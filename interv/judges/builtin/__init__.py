"""The judge that needs no GPU, key or gated model. experiments/judge fits and measures it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors.numpy import load_file

from interv._util import memory
from interv._util.cache import file_digest
from interv.errors import InputError
from interv.judges.builtin.forms import forms
from interv.judges.builtin.models import REVISIONS
from interv.judges.languages import is_prose, is_short, language

if TYPE_CHECKING:
    from interv.judges.builtin.reader import Reader, Reading
    from interv.judges.pairs import Pair, Scores
    from interv.spec.judge import Rubric

PARAMETERS = Path(__file__).with_name("parameters.safetensors")
VERSION = 4  # of the code: raise it with any change that moves a score

BROKEN = 3.0  # a text in an unknown language that scores no more than this is taken for gibberish
BATCH_CHARACTERS = 24_000  # about 200 continuations


class BuiltinRater:
    """It gives perplexity too, from the same pass."""

    name = setting = "builtin"
    follows_instructions, languages = False, ["English", "French"]
    instructions: tuple[str, ...] = ()
    description = (
        "The builtin judge: a formula over three small models, fitted to human ratings and to degraded text. "
        "It is not the paper's judge, and its scores can't be compared with the paper's. They agree with "
        "people's at a mean Pearson's r of 0.45, over five sets of ratings."
    )

    def __init__(self, rubric: Rubric = "paper", device: str | None = None) -> None:
        self.rubric, self.device = rubric, device
        self.identity: list[Any] = ["builtin", VERSION, REVISIONS, file_digest(PARAMETERS), rubric]

    @cached_property
    def _reader(self) -> Reader:
        from interv.judges.builtin.reader import Reader
        from interv.models.weights import choose_device

        return Reader(choose_device(self.device).replace("auto", "cuda"))

    def score(self, pairs: Sequence[Pair]) -> Iterator[Scores]:
        parameters = load_file(PARAMETERS)
        sizes = np.cumsum([len(text) + 16 for _, text in pairs]) // BATCH_CHARACTERS
        for indices in np.split(np.arange(len(pairs)), np.flatnonzero(np.diff(sizes)) + 1):
            batch = [pairs[index] for index in indices]
            # Perplexity is of the text as it was written.
            shown = list(dict.fromkeys(form for pair in batch for form in [pair, *forms(pair)]))
            try:
                reader = self._reader  # its models load here, before memory is held for reuse
                with memory.reusing():
                    readings = dict(zip(shown, reader.read(shown), strict=True))
            except OSError as error:
                raise InputError(
                    f"The builtin judge couldn't load its models from the Hub: {str(error).splitlines()[0]} "
                    "Check the network, or use --judge none and judge the run later."
                ) from None
            yield {
                pair: {
                    "coherence": self._coherence(pair, readings, parameters),
                    "perplexity": float(np.exp(np.concatenate([w.surprise for w in readings[pair]]).mean())),
                }
                for pair in batch
            }

    def _coherence(
        self, pair: Pair, readings: Mapping[Pair, list[Reading]], parameters: dict[str, np.ndarray]
    ) -> float | None:
        from interv.judges.builtin.formula import coherence

        score, (prompt, text) = coherence(pair, readings, parameters, self.rubric), pair
        if score == 1:  # a loop is one in any language
            return score
        # A few words don't show their language, so they go by their prompt's.
        foreign = language(text) == "other" or (is_short(text) and language(prompt) == "other")
        return None if foreign and (score > BROKEN or is_prose(text)) else score
