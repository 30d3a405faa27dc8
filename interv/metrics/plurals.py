"""The regular English singular or plural of a topic, which counts as a success too."""

# ruff: noqa: SIM905 (word lists read better as text)

import re

# Not the plural of what is left without the s: "news" is no success for "new", nor "new" for "news".
_NOT_PLURAL = set(
    """as is us his was has its yes does goes gas lens news means goods series species mars wales athens
    texas kansas vegas angeles christmas atlas canvas bias alias chaos cosmos ethos james charles thomas
    physics politics economics mathematics ethics athletics gymnastics electronics genetics linguistics
    aerobics diabetes measles always perhaps sometimes besides towards""".split()
)

# Plurals that the endings below would get wrong in one direction or the other.
_ADD_S = """movie cookie brownie zombie smoothie calorie selfie hippie rookie hoodie pixie prairie genie
    veggie goalie collie magpie necktie birdie eyrie foodie newbie sweetie auntie budgie beanie cache ache
    headache toothache niche quiche avalanche moustache mustache cliche stomach monarch epoch tech czech
    axe mousse ski taxi kiwi bikini emoji safari martini menu emu guru haiku tutu""".split()
_ADD_ES = """tomato potato hero superhero echo volcano mosquito tornado mango torpedo domino buffalo veto
    bus gas lens virus cactus octopus campus bonus circus walrus census chorus genius atlas canvas
    bias alias iris waltz""".split()
_F_TO_VES = "wolf werewolf leaf loaf calf half elf shelf bookshelf thief scarf knife wife life".split()
_PLURAL = (
    {word: word + "s" for word in _ADD_S}
    | {word: word + "es" for word in _ADD_ES}
    | {word: re.sub("fe?$", "ves", word) for word in _F_TO_VES}
    | {"quiz": "quizzes"}
)
_SINGULAR = {plural: singular for singular, plural in _PLURAL.items()}

# The first ending that matches decides.
_ENDINGS = [
    (r"(ss|us|is|x|z|ch|sh)$", r"\1es"),
    (r"(..)ies$", r"\1y"),
    (r"(ss|x|zz|ch|sh)es$", r"\1"),
    (r"s$", ""),
    (r"([^aeiou])y$", r"\1ies"),
    (r"$", "s"),
]


def with_plural(phrase: str) -> tuple[str, ...]:
    """The phrase, then its regular plural, or its singular if it is a plural, where it has one.

    A name has no singular.
    """
    head, of, rest = phrase.partition(" of ")
    found = re.search(r"(?<![^\s-])[A-Za-zÀ-ÿ]{2,}$", head)
    other = found and _other_number(found[0])
    return (phrase, head[: found.start()] + other + of + rest) if found and other else (phrase,)


def is_acronym(word: str) -> bool:
    """Two capitals or more, and no small letter but a plural's s."""
    return word.removesuffix("s").isupper() and sum(map(str.isupper, word)) > 1


def _other_number(word: str) -> str | None:
    if is_acronym(word) and word.endswith("s"):  # GPUs, APIs
        return word[:-1]
    if is_acronym(word):
        return None if word.endswith("S") else word + "s"
    lower = word.lower()
    other = _PLURAL.get(lower) or _SINGULAR.get(lower)
    if other is None:
        ending, change = next(rule for rule in _ENDINGS if re.search(rule[0], lower))
        other = re.sub(ending, change, lower, count=1)
        if lower in _NOT_PLURAL or other in _NOT_PLURAL or len(other) < 2:
            return None
    if len(other) < len(word) and word != lower:  # Windows, Ares and iOS are names, not plurals
        return None
    return "".join(a if a.lower() == b else b for a, b in zip(word, other, strict=False)) + other[len(word) :]
