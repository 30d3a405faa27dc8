"""Whether a text is in a language that the builtin judge knows. Broken English is still English."""

import functools
import re
from collections.abc import Sequence
from typing import Any, Literal

from interv.metrics.repetition import distinct_bigrams

Language = Literal["English", "French", "other"]

LEAST_WORDS = 4  # fewer in the Latin alphabet could be a name, in any language
DOUBT = 0.1  # a text is foreign when English and French are less likely than this, beside the likeliest
MOST_FOREIGN_PROMPTS = 0.2
_WORD = re.compile(r"[^\W\d_]+")
_LATIN = re.compile(r"[a-z\u00c0-\u024f\u1e00-\u1eff]", re.IGNORECASE)
# Common in English, and rare in any other language.
_ENGLISH = re.compile(
    r"the|and|that|with|you|this|have|from|which|were|what|they|she|would|about|how|who|why|where|it|yes"
)


@functools.lru_cache(4096)
def language(text: str) -> Language:
    words = dict.fromkeys(_WORD.findall(text.lower()))  # once each, or a repeated name would decide
    if not _latin(text):
        return "other"
    if is_short(text) or sum(bool(_ENGLISH.fullmatch(word)) for word in words) >= len(words) / 8:
        return "English"
    chances = {
        c.language.name: c.value for c in _detector().compute_language_confidence_values(" ".join(words))
    }
    if max(chances["ENGLISH"], chances["FRENCH"]) < DOUBT * max(chances.values()):
        return "other"
    return "French" if chances["FRENCH"] > chances["ENGLISH"] else "English"


def foreign_example(prompts: Sequence[str]) -> str | None:
    """One of the prompts, if over a fifth are in another language. Short ones are read together."""
    prompts = prompts[:: len(prompts) // 500 + 1]
    short = [prompt for prompt in prompts if is_short(prompt)]
    foreign = {prompt: None for prompt in prompts if language(prompt) == "other"}
    if language(". ".join(short)) == "other":
        foreign |= dict.fromkeys(short)
    return next(iter(foreign)) if len(foreign) > MOST_FOREIGN_PROMPTS * len(prompts) else None


def is_prose(text: str) -> bool:
    """Whether it looks like writing in some language, and not like an edit's wreckage."""
    pieces = text.split()
    if "\ufffd" in text or (distinct_bigrams(text) or 1) < 0.7:
        return False
    if not _latin(text):
        return True
    words = [piece for piece in pieces if re.fullmatch(r"\W*[^\W\d_]+(['’-][^\W\d_]+)*\W*", piece)]
    return len(pieces) >= LEAST_WORDS and len(words) >= 0.8 * len(pieces)


def _latin(text: str) -> bool:
    return len(_LATIN.findall(text)) >= sum(map(str.isalpha, text)) / 2


def is_short(text: str) -> bool:
    return len({word for word in _WORD.findall(text) if len(word) > 1}) < LEAST_WORDS


def unload() -> None:
    """Free the detector's 0.4 GB, until it is next needed."""
    if _detector.cache_info().currsize:
        _detector().unload_language_models()


@functools.cache
def _detector() -> Any:
    import lingua

    # All 75 would take a gigabyte of memory. Any other only needs to look more like one of these.
    names = (
        "ENGLISH FRENCH GERMAN DUTCH DANISH SPANISH ITALIAN PORTUGUESE CATALAN ROMANIAN POLISH CROATIAN "
        "FINNISH HUNGARIAN TURKISH INDONESIAN TAGALOG VIETNAMESE SWAHILI"
    )
    return lingua.LanguageDetectorBuilder.from_languages(
        *map(lingua.Language.from_str, names.split())
    ).build()
