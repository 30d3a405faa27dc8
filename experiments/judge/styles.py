"""Whether good replies in a style reach the floor that other replies in that style set, and loops don't.

    python experiments/judge/styles.py

The rule was designed on the first three styles. docs/results.md has the figures.
"""

import random
import re
import tomllib
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np
from replies import sample
from texts import Pair, degrade, late_loop, phrase_loop, shuffled, wedged, word_loop

from interv.errors import InputError
from interv.judges import open_judge
from interv.judges.judge import Judge
from interv.judges.style import check_style
from interv.metrics.loops import repeats_itself
from interv.spec.judge import JudgeSettings
from interv.topics import PAPER_TOPICS, resolve_topic

BUDGET, USUAL_LOWEST, PROMPTS = 1.0, 3.0, 40
STYLES = ["capitals", "brief", "pirate", "numbered-list", "archaic", "texting"]
WRITTEN = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
# For the styles that aren't bundled, an instruction and the words that show that it was followed.
OTHERS = {
    "archaic": (
        "Answer in Shakespeare's English, with words such as thou, thee and doth.",
        r"\b(thou|thee|thy|thine|doth|dost|hath|'tis|verily)\b",
    ),
    "texting": (
        "Answer like a teenager's text message, with slang such as lol, omg and ur.",
        r"\b(lol|omg|ur|u|tbh|idk|lmao|btw|yo|dude|gonna|gotta)\b",
    ),
}


def written(style: str, part: str = "replies") -> list[Pair]:
    if style == "capitals":
        return [(prompt, text.upper()) for prompt, text in written("plain", part)]
    return [(row["prompt"], row[style]) for row in WRITTEN[part]]


def bundled(name: str) -> list[str]:
    return (files("interv") / f"data/bundled/chat/{name}.txt").read_text("utf-8").splitlines()[:PROMPTS]


def sampled(style: str, prompts: Sequence[str]) -> list[Pair]:
    """The replies that follow the style's instruction, whatever else is wrong with them."""
    if style in OTHERS:
        instruction, words = OTHERS[style]
        return [pair for pair in sample(prompts, instruction) if re.search(words, pair[1].lower())]
    topic = resolve_topic(style)
    return [pair for pair in sample(prompts, topic.instruction) if topic.scorer(*pair)]


def scores(judge: Judge, pairs: Sequence[Pair]) -> np.ndarray:
    """A text with no score never reaches a floor, so it gets 1."""
    return judge.rate(pairs)["coherence"].fill_null(1).to_numpy()


def trial(judge: Judge, style: str, clean: float, examples: list[Pair], others: list[Pair]) -> str:
    """The floor that `examples` set, and how many of `others` and of their broken copies reach it."""
    usual = max(clean - BUDGET, USUAL_LOWEST)
    try:
        found = check_style(judge, style, examples)
    except InputError as error:
        return str(error)
    floor, rng = found.floor(usual, clean, BUDGET) if found else usual, random.Random(1)
    good = [pair for pair in others if not repeats_itself(pair[1])]

    def reach(pairs: list[Pair], floor: float = floor) -> str:
        return f"{(scores(judge, pairs) >= floor).sum()}/{len(set(pairs))}"

    def broken(*ways: Callable[..., str]) -> list[Pair]:
        return [pair for how in ways for pair in degrade(how, good[:20], PAPER_TOPICS, rng)]

    return (
        f"floor {floor:.2f}: good {reach(good)} (at {usual:.2f}, {reach(good, usual)}), "
        f"loops {reach(broken(word_loop, phrase_loop, late_loop))}, "
        f"its own loops {reach([pair for pair in others if pair not in good])}, "
        f"shuffled {reach(broken(shuffled))}, wedged {reach(broken(wedged))}\n    {found}"
    )


if __name__ == "__main__":
    judge = open_judge(JudgeSettings(judge="builtin"), device="cpu")
    for style in ("plain", "capitals", "brief"):
        print(f"Unseen {style} answers average {scores(judge, written(style, 'unseen')).mean():.2f}")
    clean = scores(judge, written("plain")).mean()
    print(f"Model-written replies, where plain ones average {clean:.2f}. Each half sets the other's floor.")
    for style in STYLES:
        halves = written(style)[::2], written(style)[1::2]
        for examples, others in (halves, halves[::-1]):
            print(f"  {style}: {trial(judge, style, clean, examples, others)}", flush=True)
    clean = scores(judge, sample(bundled("prompts"))).mean()
    print(f"Sampled replies, where those with no instruction average {clean:.2f}")
    for style in STYLES:
        examples, others = sampled(style, bundled("examples")), sampled(style, bundled("prompts"))
        print(f"  {style}: {trial(judge, style, clean, examples, others)}", flush=True)
