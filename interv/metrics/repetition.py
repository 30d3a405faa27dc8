"""Repetition, as the share of a text's word bigrams that are distinct."""

from itertools import pairwise


def distinct_bigrams(text: str | None) -> float | None:
    """1 if no pair of neighbouring words repeats, near 0 for a loop, and None for under two words.

    Words are what white space separates, in any letter case.
    """
    bigrams = list(pairwise((text or "").casefold().split()))
    return len(set(bigrams)) / len(bigrams) if bigrams else None
