"""coherence = 1 + 9 · fluency · intactness · variety · relevance, where each factor lies in [0, 1].

A regression on ratings alone squeezes every text towards the middle of the scale. In a product, any one
fault takes a text to the bottom, and only a text with none reaches the top.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit

from interv.judges.builtin.features import fault_logits, features
from interv.judges.builtin.loops import RUINED, variety

if TYPE_CHECKING:
    from interv.judges.builtin.reader import Reading
    from interv.spec.judge import Rubric

Parameters = dict[str, np.ndarray]
FEWEST_TOKENS = 16  # that faults are spread over, or one doubtful word would ruin a short text
SHARPNESS = 2  # of a fault's log-odds, so that one sure fault outweighs many slight doubts


def coherence(windows: Sequence[Reading], parameters: Parameters, rubric: Rubric = "paper") -> float:
    """A long text gets its windows' mean, and its variety is taken over the whole."""
    varied = variety("".join(window.text for window in windows))
    if varied < RUINED:
        return 1.0
    found = [factors(window, parameters) for window in windows]
    share = np.mean([f["fluency"] * f["intactness"] for f in found])
    # Only the first window follows the prompt.
    relevance = found[0]["relevance"] if rubric == "paper" else 1.0
    return float(1 + 9 * share * varied * relevance)


def factors(reading: Reading, parameters: Parameters) -> dict[str, float]:
    """The three factors that are learned."""
    faults = fault_logits(reading.context, parameters)
    x = features(reading, faults)

    def linear(head: str) -> float:
        groups = [name for name in x if f"{head}.{name}" in parameters]
        parts = [standardised(name, x[name], parameters) @ parameters[f"{head}.{name}"] for name in groups]
        return sum(parts) + parameters[f"{head}.bias"].item()

    def scaled(name: str, value: float) -> float:
        return np.interp(value, *parameters[f"{name}.anchors"])

    if not reading.prompt:
        relevance = 1.0
    elif reading.french:  # any French is surprising after English, so only the meaning can tell
        relevance = scaled("likeness", reading.likeness)
    else:
        doubt = 1 - scaled("relevance", expit(linear("relevant")))
        relevance = 1 - doubt * scaled("prompt", len(reading.prompt.split()))
    return {
        "fluency": scaled("fluency", linear("rating")),
        "intactness": scaled("intactness", expit(SHARPNESS * faults).sum() / max(len(faults), FEWEST_TOKENS)),
        "relevance": relevance,
    }


def standardised(name: str, values: np.ndarray, parameters: Parameters) -> np.ndarray:
    """Clipped, so that one odd feature of an unusual text can't decide its score."""
    return np.clip((values - parameters[f"{name}.mean"]) / parameters[f"{name}.scale"], -5, 5)
