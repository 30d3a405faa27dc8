"""The judge that needs no GPU, key or gated model. experiments/judge fits and measures it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors.numpy import load_file

from interv._util.cache import file_digest
from interv.errors import InputError

if TYPE_CHECKING:
    from interv.judges.builtin.reader import Reader
    from interv.judges.judge import Scores
    from interv.judges.pairs import Pair
    from interv.spec.judge import Rubric

LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
REVISIONS = {
    LANGUAGE_MODEL: "93efa2f097d58c2a74874c7e644dbc9b0cee75a2",
    ENCODER: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}
PARAMETERS = Path(__file__).with_name("parameters.safetensors")
VERSION = 1  # of the code: raise it with any change that moves a score

BATCH_CHARACTERS = 24_000  # about 200 continuations


class BuiltinRater:
    """It gives perplexity too, from the same pass."""

    name = setting = "builtin"
    follows_instructions = False
    description = (
        "The builtin judge: a formula over two small models, fitted to human fluency ratings and to degraded "
        "English text. It is not the paper's judge, and its scores can't be compared with the paper's."
    )

    def __init__(self, rubric: Rubric = "paper", device: str | None = None) -> None:
        self.rubric, self.device = rubric, device
        self.identity: list[Any] = ["builtin", VERSION, REVISIONS, file_digest(PARAMETERS), rubric]

    @cached_property
    def _reader(self) -> Reader:
        return _open_reader(self.device)

    def score(self, pairs: Sequence[Pair]) -> Iterator[Scores]:
        from interv.judges.builtin.formula import coherence

        reader, parameters = self._reader, load_file(PARAMETERS)
        sizes = np.cumsum([len(text) + 16 for _, text in pairs]) // BATCH_CHARACTERS
        for indices in np.split(np.arange(len(pairs)), np.flatnonzero(np.diff(sizes)) + 1):
            batch = [pairs[index] for index in indices]
            yield {
                pair: {
                    "coherence": coherence(windows, parameters, self.rubric),
                    "perplexity": float(np.exp(np.concatenate([w.surprise for w in windows]).mean())),
                }
                for pair, windows in zip(batch, reader.read(batch), strict=True)
            }


def _open_reader(device: str | None) -> Reader:
    import transformers

    from interv.judges.builtin.reader import Reader
    from interv.models.loading import choose_device

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    chosen = choose_device(device)
    try:
        return Reader("cuda" if chosen == "auto" else chosen)
    except OSError as error:
        raise InputError(
            f"The builtin judge needs {LANGUAGE_MODEL} and {ENCODER} from the Hub, and couldn't load them: "
            f"{str(error).splitlines()[0]} Check the network, or use --judge none and judge the run later."
        ) from None
