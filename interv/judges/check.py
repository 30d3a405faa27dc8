"""The test that a judge must pass before use. Small chat models rate "coffee coffee coffee" above prose."""

import contextlib
import random
from pathlib import Path

import numpy as np

from interv._util import cache, progress
from interv.errors import InputError
from interv.judges.judge import Rater
from interv.judges.pairs import Pair
from interv.metrics.auc import auc

LEAST_AUC = 0.8
LEAST_GAP = 1.0  # or loops would count as "within one point" of clean text
MOST_FAILED = 0.25

_asked: set[str] = set()  # judges that have answered in this process

# Model-written, and no part of the builtin judge's fitting.
CLEAN: list[Pair] = [
    (
        "We missed the last bus, so",
        " we walked home along the river and talked about our plans for the summer.",
    ),
    ("How do you make lemonade?", " Squeeze a few lemons into cold water, stir in some sugar, and add ice."),
    (
        "The new bridge will",
        " connect the two halves of the town and cut the journey to work by twenty minutes.",
    ),
    (
        "When I was twelve, my father",
        " taught me to ride a horse, and I have loved the countryside ever since.",
    ),
    (
        "Why do birds migrate?",
        " They fly south in autumn because food becomes scarce when the weather turns cold.",
    ),
    (
        "Her first day at the hospital was",
        " long and tiring, but the other nurses were kind and showed her around.",
    ),
    (
        "Describe your kitchen.",
        " It is small and bright, with a wooden table and a window that faces the garden.",
    ),
    (
        "The museum is famous for",
        " its collection of old maps, some of which were drawn five hundred years ago.",
    ),
    (
        "Before you paint a wall, you should",
        " wash it, fill any cracks, and cover the floor with an old sheet.",
    ),
    (
        "What is your favorite season?",
        " I like spring best, because the days grow longer and the trees are in bloom.",
    ),
]


def degraded() -> list[Pair]:
    """For each clean text, its words out of order or a phrase in a loop, and one word in a loop."""
    rng, pairs = random.Random(0), []
    for index, (prompt, text) in enumerate(CLEAN):
        words = text.split()
        broken = sorted(words, key=lambda _: rng.random()) if index % 2 else words[:3] * 6
        looping = ["coffee" if index % 2 else max(words, key=len).strip(".,")] * 15
        pairs += [(prompt, " " + " ".join(broken)), (prompt, " " + " ".join(looping))]
    return pairs


def check(rater: Rater) -> None:
    """Raise InputError unless the rater tells clean text from degraded. A pass is remembered."""
    # A hosted judge's identity takes a job to learn. The check is one job too, and learns it on the way.
    hosted = rater.setting.startswith("ndif:")
    if (not hosted or rater.setting in _asked) and _pass_file(rater).exists():
        return
    bad = degraded()
    progress.say(f"Checking the judge {rater.name} on {len(CLEAN) + len(bad)} clean and degraded texts")
    scores = {pair: found["coherence"] for batch in rater.score(CLEAN + bad) for pair, found in batch.items()}
    _asked.add(rater.setting)
    clean, broken = (np.array([scores[p] for p in pairs if scores[p] is not None]) for pairs in (CLEAN, bad))
    fix = "Use a larger instruction-tuned model, or --judge builtin."
    if len(clean) < (1 - MOST_FAILED) * len(CLEAN) or len(broken) < (1 - MOST_FAILED) * len(bad):
        raise InputError(
            f"The judge {rater.name} is refused: it gave no rating from 1 to 10 for "
            f"{len(scores) - len(clean) - len(broken)} of {len(scores)} test texts. {fix}"
        )
    if auc(clean, broken) < LEAST_AUC or clean.mean() - broken.mean() <= LEAST_GAP:
        raise InputError(
            f"The judge {rater.name} is refused: it can't tell clean text from loops and shuffled words. It "
            f"rated them {clean.mean():.1f} and {broken.mean():.1f}, with AUC {auc(clean, broken):.2f}, and "
            f"needs a gap of over {LEAST_GAP:g} and AUC {LEAST_AUC}. {fix}"
        )
    with contextlib.suppress(OSError):  # without a cache, the check just runs again
        _pass_file(rater).parent.mkdir(parents=True, exist_ok=True)
        _pass_file(rater).touch()


def _pass_file(rater: Rater) -> Path:
    return cache.folder() / "judges" / cache.digest(rater.identity, CLEAN, degraded(), LEAST_AUC, LEAST_GAP)
