"""coherence = 1 + 9 · fluency · intactness · variety · relevance, where each factor lies in [0, 1].

A regression on ratings alone squeezes every text towards the middle of the scale. In a product, any one
fault takes a text to the bottom, and only a text with none reaches the top.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit

from interv.judges.builtin.features import features
from interv.judges.builtin.loops import copied, looped

if TYPE_CHECKING:
    from interv.judges.builtin.reader import Reading
    from interv.spec.judge import Rubric

Parameters = dict[str, np.ndarray]


def coherence(windows: Sequence[Reading], parameters: Parameters, rubric: Rubric = "paper") -> float:
    """A long text gets its windows' mean, and its variety is taken over the whole."""
    found = [factors(window, parameters) for window in windows]
    share = np.mean([f["fluency"] * f["intactness"] for f in found])
    # Only the first window follows the prompt.
    relevance = found[0]["relevance"] if rubric == "paper" else 1.0
    return float(1 + 9 * share * variety("".join(window.text for window in windows)) * relevance)


def factors(reading: Reading, parameters: Parameters) -> dict[str, float]:
    """The three factors that are learned."""
    x = {name: standardised(name, value, parameters) for name, value in features(reading).items()}

    def linear(head: str) -> float:
        parts = [x[name] @ parameters[f"{head}.{name}"] for name in x if f"{head}.{name}" in parameters]
        return sum(parts) + parameters[f"{head}.bias"].item()

    near = nearness(x["measures"][None], parameters["rating.centres"])[0]
    rating = linear("rating") + near @ parameters["rating.nearness"]
    relevant = expit(linear("relevant")) if reading.prompt else 1.0
    return {
        "fluency": np.interp(rating, *parameters["fluency.anchors"]),
        "intactness": np.interp(expit(linear("intact")), *parameters["intactness.anchors"]),
        "relevance": np.interp(relevant, *parameters["relevance.anchors"]),
    }


def variety(text: str) -> float:
    """Near 0 for a loop, and near 1 for the little repetition that ordinary prose has."""
    if not any(map(str.isalnum, text)):
        return 0.0
    # A word or two and then silence has no fault to find, but says nothing either.
    fragment = len(text.split()) < 3 and text.rstrip()[-1].isalnum()
    return (0.5 if fragment else 1) * (1 - copied(text) ** 2) * max(1 - looped(text), 0) ** 1.5


def standardised(name: str, values: np.ndarray, parameters: Parameters) -> np.ndarray:
    """Clipped, so that one odd feature of an unusual text can't decide its score."""
    return np.clip((values - parameters[f"{name}.mean"]) / parameters[f"{name}.scale"], -5, 5)


def nearness(measures: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """A Gaussian kernel between texts' measures."""
    return np.exp(-cdist(measures, centres, "sqeuclidean") / (4 * centres.shape[1]))
