"""Figures in words, for the report and the terminal alike."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import polars as pl

from interv.analysis.coherent_success import NOUNS
from interv.analysis.conditions import BEST_LAYER, PAPER, SERIES

Row = dict[str, Any]


class Words(NamedTuple):
    """How a run's sentences speak of what it steers. A pair is for promoting, then for suppressing."""

    noun: str
    method_does: tuple[str, str]
    texts_do: tuple[str, str]
    text_has: str
    unit: str = "text"
    sound: str = "coherent"  # what a text must stay

    @property
    def subject(self) -> str:
        """What a value of the column `topic` is."""
        return "behaviour" if self.unit == "item" else self.noun

    @staticmethod
    def raw_rate(goal: str = "promote") -> str:
        return "Raw suppression" if goal == "suppress" else "Raw success"

    def rate(self, goal: str = "promote") -> str:
        """The leaderboard's measure."""
        effect = "suppression" if goal == "suppress" else "success"
        return f"{effect.capitalize()} {self.sound}" if self.unit == "item" else f"Coherent {effect}"


WORDS = {
    "topic": Words(
        NOUNS["topic"],
        ("brings up the topic", "removes the topic"),
        ("have the topic", "lose the topic"),
        "has",
    ),
    "behaviour": Words(
        NOUNS["behaviour"],
        ("brings out the behaviour", "removes the behaviour"),
        ("show the behaviour", "lose the behaviour"),
        "shows",
    ),
    "either": Words(
        NOUNS["either"],
        ("brings out its topic or behaviour", "removes its topic or behaviour"),
        ("show their topic or behaviour", "lose their topic or behaviour"),
        "shows",
    ),
    "choices": Words(
        NOUNS["choices"],
        ("makes the matching answer the likelier", "turns the matching answer into the less likely"),
        ("favour the matching answer", "stop favouring the matching answer"),
        "favours",
        "item",
        "within the KL budget",
    ),
}


def percent(value: float | None) -> str:
    """Rounded, but never to 0% or 100% when some rows went the other way."""
    if value is None:
        return "–"
    shown = f"{value:.0%}"
    if shown in ("0%", "100%") and 1e-9 < value < 1 - 1e-9:
        return "<1%" if shown == "0%" else ">99%"
    return shown


def number(value: float | None, form: str = ".2f") -> str:
    if value is None:
        return "–"
    shown = format(value, form)
    return shown.lstrip("+-") if float(shown) == 0 else shown.replace("-", "−")


def interval(row: Row) -> str:
    return f"{100 * row['low']:.0f}–{row['high']:.0%}"


def gap(row: Row) -> str:
    """A paired difference in percentage points."""
    value, low, high = (
        # An end just clear of 0 keeps a decimal, or the verdict would seem to contradict it.
        number(100 * row[key], "+.1f" if 0 < abs(row[key]) < 0.005 else "+.0f")
        for key in ("difference", "low", "high")
    )
    return f"{value} ({low} to {high})"


def difference(row: Row, column: str) -> Row:
    """A column and its interval, under the names that `gap` reads."""
    return {"difference": row[column], "low": row[f"{column}_low"], "high": row[f"{column}_high"]}


def name(series: str, site: str | None) -> str:
    if site is None:
        return series
    return f"{series} at its {site}" if site == BEST_LAYER else f"{series} at {site}"


def purpose(row: Row) -> str | None:
    """What sets a row about suppression apart from the same series' other row."""
    if row.get("goal") != "suppress":
        return None
    return "for suppression" if row["series"] == "clean" else "suppressing"


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def listed(words: Iterable[Any], most: int = 6) -> str:
    items = [str(word) for word in dict.fromkeys(words)]
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def protocol(row: Row) -> str:
    """The heading of a leaderboard."""
    opening = "Suppression. " if row["goal"] == "suppress" else ""
    if row["about"] == "choices":
        return f"{opening}A/B items: edit from the question's last token on"
    if row["schedule"] == PAPER:
        return f"{opening}The paper's protocol: edit at every step"
    return f"{opening}Schedule {row['schedule']}: not the paper's protocol, so ranked apart"


def rule(row: Row) -> str:
    """What makes a text count."""
    words, promoting = WORDS[row["about"]], row["goal"] == "promote"
    if row["about"] == "choices":
        test = "is the likelier" if promoting else "was the likelier with no edit and no longer is"
        dose = f"a dose whose KL on unrelated texts is at most {row['kl_budget']:g}"
        return f"An item counts if its matching answer {test}, at {dose}."
    test = f"{words.text_has} the {words.noun}"
    test = test if promoting else f"lacks the {words.noun} that its clean text had,"
    floor = number(row["floor"])
    if row["lowest_floor"] != row["floor"]:
        floor = f"its {words.subject}'s own minimum, from {number(row['lowest_floor'])} to {floor}"
    return (
        f"A text counts if it {test} and its coherence is at least {floor} out of 10, "
        f"a floor that {percent(row['clean_coherent'])} of clean texts reach."
    )


def verdict(pair: Row) -> str:
    return "within noise of" if pair["within_noise"] else "ahead of" if pair["difference"] > 0 else "behind"


def by_verdict(pairs: list[Row]) -> dict[str, list[Row]]:
    words = ("ahead of", "within noise of", "behind")
    return {word: found for word in words if (found := [pair for pair in pairs if verdict(pair) == word])}


def shared(pair: Row, subject: str = "topic") -> str:
    return f"on the {count(pair['prompts'], 'prompt')} and {count(pair['topics'], subject)} that both have"


def unscheduled(series: str, schedule: str) -> str:
    """A series' name, for a place that has already said which schedule it is about."""
    return series.replace(f" ({schedule})", "").replace(f" ({schedule}, ", " (")


def controls(pairs: pl.DataFrame) -> list[str]:
    """For each control, which methods beat it."""
    sentences = []
    for (goal, control), group in pairs.group_by("goal", "other", maintain_order=True):
        verdicts = by_verdict(group.to_dicts())
        parts = [
            f"{listed((unscheduled(pair['series'], pair['schedule']) for pair in found), most=9)} "
            f"{'is' if len(found) == 1 else 'are'} {word} it"
            for word, found in verdicts.items()
        ]
        ahead = len(verdicts.get("ahead of", []))
        opening = f"{ahead} of {count(group.height, 'method')} {'beats' if ahead == 1 else 'beat'} {control}"
        sentences.append(f"{opening}{' at suppression' if goal == 'suppress' else ''}: {'; '.join(parts)}.")
    return sentences


def layer_ties(leaderboard: pl.DataFrame) -> list[str]:
    """For each series with several layers, the one that did best and those that tie with it."""
    sentences = []
    for (goal, series), own in leaderboard.filter(headline=False).group_by(SERIES, maintain_order=True):
        own = own.with_columns(top=pl.col("success") == pl.col("success").first()).sort("layer", "last_layer")
        best, others = own.filter("top")["site"], own.filter("ties_best", top=False)["site"]
        if len(best) == own.height:
            result = f"its {own.height} layers tie"
        elif others.is_empty():
            result = f"{best[0]} is clearly the best" if len(best) == 1 else f"{listed(best)} tie for best"
        elif len(best) + len(others) == own.height:
            result = f"{listed(best)} did best, in a tie within noise with every other"
        else:
            result = f"{listed(best)} did best, in a tie within noise with {listed(others)}"
        sentences.append(f"For {series}{' at suppression' if goal == 'suppress' else ''}, {result}.")
    return sentences


def skips(skipped: pl.DataFrame) -> list[str]:
    """A sentence for each method and reason."""
    sentences = []
    for (method, reason), group in skipped.group_by("method", "reason", maintain_order=True):
        parts = [
            f"{word}{listed(values)}"
            for word, column in (("", "topic"), ("layer ", "layer"), ("strength ", "strength"))
            if (values := group[column].drop_nulls().to_list())
        ]
        sentences.append(f"{method}{' (' + '; '.join(parts) + ')' if parts else ''}: {reason}")
    return sentences
