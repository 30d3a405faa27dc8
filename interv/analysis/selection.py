"""Choosing the dose at which each prompt's text is counted, without looking at that text."""

import numpy as np

# Leaving out only the prompt itself is noisier even than two halves: where two doses tie, each prompt gets
# the one that fails on it. With a window that moves, the choice changes a little at a time.
WINDOW = 0.75


def choose(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each prompt's dose: as the prompts that follow it in a circle choose, and as all do, in hindsight.

    `sums` is (4, prompts, doses): the texts, and how many of them count, succeed and are coherent.
    """
    prompts, width = sums.shape[1], int(WINDOW * sums.shape[1])
    running = np.concatenate([sums, sums], axis=1).cumsum(axis=1, dtype=sums.dtype)
    following = running[:, width : width + prompts] - running[:, :prompts]
    return _best(following, sums[0] > 0), _best(sums.sum(axis=1, keepdims=True), sums[0] > 0)


def _best(sums: np.ndarray, ran: np.ndarray) -> np.ndarray:
    """Ties go to the dose that is nearest to both succeeding and being coherent, and then to the mildest."""
    texts, counted, succeeded, coherent = sums
    nearness, rate = succeeded * (coherent + 1) / (texts + 1) ** 2, counted / texts.clip(1)
    return np.lexsort(np.broadcast_arrays(-nearness, -rate, ~ran))[:, 0]
