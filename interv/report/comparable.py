"""What differs between two runs, and whether their figures may be compared."""

from typing import Any

import polars as pl

from interv._util import cache
from interv.analysis.across import CELL
from interv.analysis.conditions import DOSES
from interv.analysis.results import Results
from interv.report.words import WORDS, count, listed, number
from interv.spec.options import affecting

SAME_FLOOR = 0.005  # floors that are closer differ by a machine's rounding
# With another value of one of these, a text has another chance to succeed.
_OF_SUCCESS = {
    "max_new_tokens": "their --max-new-tokens differ, and a longer text has more chances to succeed",
    "success": "they decide success differently",
}
# And with another of these, a success has another chance to count.
_OF_COUNTS = {
    "judge": "their judges differ, and a point of coherence means something else to each",
    "KL budget": "their items count under different KL budgets",
}


def settings(run: Results) -> dict[str, Any]:
    """What was asked for, and what followed from it."""
    info, summary = run.info, run.summary
    found = {name: value for name, value in info.settings.items() if name not in affecting("machine")}
    prompts = run.rows.filter(~pl.col("inviting"))["prompt_id"].unique().sort().to_list()
    found |= {
        "model": info.model.id,
        "revision": info.model.revision,
        "dtype": info.model.dtype,
        "judge": f"{run.judge.name} ({run.judge.id})" if run.judge else None,
        "prompts": f"{count(len(prompts), 'prompt')} (set {cache.digest(prompts)[:6]})",
        "floor": listed(map(number, summary["floor"].drop_nulls().unique().sort())) or None,
    }
    if (budget := run.rows["kl_budget"].first()) is not None:
        found["KL budget"] = f"{budget!s} (on set {cache.digest(info.measured_on.get('kl'))[:6]})"
    for name, topic in info.topics.items():
        rule = ", ".join(sorted(topic.forms)) or f"{topic.description} ({topic.scorer})"
        found[f"success for {name}"] = rule
    doses = run.rows.drop_nulls("goal").group_by("series").agg(DOSES).sort("series")
    return found | {f"doses of {series}": given for series, given in doses.rows()}


def differing(runs: list[dict[str, Any]]) -> list[str]:
    """The settings that two runs both have, with different values."""
    names = dict.fromkeys(name for run in runs for name in run)
    return [name for name in names if len({repr(run[name]) for run in runs if name in run}) > 1]


def obstacles(first: Results, second: Results, differences: list[str]) -> list[str]:
    """Why the two runs' leaderboards can't be compared."""
    if first.ranking.leaderboard.is_empty() or second.ranking.leaderboard.is_empty():
        return ["one of them has no leaderboard"]
    found = _reasons(_OF_COUNTS | _OF_SUCCESS, differences)
    ours, theirs = (run.ranking.topics.select("goal", "topic", "floor").unique() for run in (first, second))
    floors = ours.join(theirs, on=["goal", "topic"]).drop_nulls()
    if not found and ((floors["floor"] - floors["floor_right"]).abs() >= SAME_FLOOR).any():
        found.append("their floors differ, so a text that counts in one may not count in the other")
    if first.ranking.cells.join(second.ranking.cells, on=CELL).is_empty():
        found.append(f"they share no {WORDS[first.about].subject} and prompt")
    return found


def raw_obstacles(first: Results, second: Results, differences: list[str]) -> list[str]:
    """Why their raw success can't be compared. It needs no judge and no floor."""
    found = _reasons(_OF_SUCCESS, differences)
    if first.rows[CELL].unique().join(second.rows[CELL], on=CELL, how="semi").is_empty():
        found.append(f"they share no {WORDS[first.about].subject} and prompt")
    return found


def _reasons(reasons: dict[str, str], differences: list[str]) -> list[str]:
    names = {name.partition(" for ")[0] for name in differences}  # as in "success for coffee"
    return [why for name, why in reasons.items() if name in names]
