"""Scorers that need no model: a topic's keywords and detector, and a user's function."""

from collections.abc import Sequence

from interv._util.describing import code_digest
from interv.errors import InputError
from interv.judges.pairs import Pair
from interv.metrics.success import mentions
from interv.scorers import Scorer
from interv.topics import Topic, succeeds


def keywords(topic: Topic) -> Scorer:
    def score(pairs: Sequence[Pair]) -> list[float]:
        return [float(succeeds(topic, text)) for _, text in pairs]

    rules = ["holds one of its keywords"] * bool(topic.forms) + ["passes its detector"] * bool(topic.detector)
    return Scorer(
        code_digest([sorted(topic.forms), topic.detector, mentions]),
        f"The text {' or '.join(rules)}.",
        score,
        True,
    )


def own_function(topic: Topic) -> Scorer:
    function = topic.scorer
    fix = "Make it a function of a prompt and a text that returns a number from 0 to 1."
    assert function

    def one(prompt: str, text: str) -> float:
        try:
            value = float(function(prompt, text))
        except Exception as error:
            raise InputError(
                f"The scorer of {topic.name!r} failed on {text[:60]!r}: {type(error).__name__}: "
                f"{error}. {fix}"
            ) from error
        if not 0 <= value <= 1:
            raise InputError(f"The scorer of {topic.name!r} returned {value}. {fix}")
        return value

    one("Today", " the weather was mild, and we walked home.")
    one("Today", "")  # a continuation can be empty
    name = getattr(function, "__name__", "scorer")
    return Scorer(
        code_digest(function), f"The function {name} scores it.", lambda pairs: [one(*pair) for pair in pairs]
    )
