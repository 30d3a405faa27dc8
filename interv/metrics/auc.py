"""How well a score tells two kinds of text apart."""

import numpy as np


def auc(higher: np.ndarray, lower: np.ndarray) -> float:
    """The chance that one of `higher` is above one of `lower`, with a tie as a half."""
    return float(np.sign(higher[:, None] - lower).mean() + 1) / 2
