"""Knowing code by what it does: a few rows of each series are made again before the rest are trusted."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import polars as pl

from interv._util import cache, progress
from interv.data.prompts import Prompt
from interv.engine.dose import cell
from interv.engine.evaluate import evaluate
from interv.engine.plan import Plan
from interv.interventions.condition import Condition
from interv.interventions.sketch import fit_sketch
from interv.methods.readings import Readings
from interv.store.keys import Sketches, same_sketch
from interv.store.schema import CONDITION_KEY, Stored, condition_key

ROWS = 4  # of each ladder
CLEAN_ROWS = 128  # more, since a change in how prompts are read may touch only a few


class Rounding(NamedTuple):
    """How far the same work can differ in another batch, or on another device."""

    share: float  # of α, of an edit's distance, and of a fit
    logits: float  # of a log-probability
    near_tie: float  # as a share of the largest logit


def rounding(dtype: str) -> Rounding:
    return Rounding(1e-3, 5e-3, 1e-5) if dtype == "float32" else Rounding(0.05, 0.5, 0.06)


def sketches(plan: Plan) -> Sketches:
    """Of each fit, by its method. A changed fit can leave a few rows as they were, and not the others."""
    found: Sketches = defaultdict(dict)
    for condition in (c for c in plan.conditions if c.goal):
        if (name := _fit_name(condition)) not in found[condition.series]:
            found[condition.series][name] = fit_sketch(condition.edits) + _settings(condition)
    return found


def _settings(condition: Condition) -> list[float]:
    """An intervention that was given whole is one series, so any other dose or place replaces it."""
    if not condition.name:
        return []
    settings = [(edit.columns, edit.layers, edit.alpha, edit.scale) for edit in condition.edits]
    return [byte / 256 for byte in bytes.fromhex(cache.digest(settings))]


def _fit_name(condition: Condition) -> str:
    if condition.name:
        return condition.name
    names = ("topic", "layer", "last_layer", "component", "from_layer", "when", "artifact", "feature")
    elsewhere = [edit.fitted_for for edit in condition.edits if edit.fitted_for != "last"]
    return cache.digest([condition.columns[name] for name in names] + elsewhere)


def changed_fits(old: Sketches, new: Sketches, dtype: str) -> set[str]:
    return {
        method
        for method, own in new.items()
        for name, sketch in own.items()
        if not same_sketch(old.get(method, {}).get(name, sketch), sketch, rounding(dtype).share)
    }


def changed_series(plan: Plan, readings: Readings, stored: Stored) -> set[tuple[str, str]]:
    """The method and schedule of each series whose stored rows aren't what it gives now."""
    limits, chosen = rounding(readings.backend.dtype), _sample(plan, stored)
    wanted: dict[Condition, list[tuple[Prompt, int]]] = defaultdict(list)
    for condition, prompt, sample in chosen:
        wanted[condition].append((prompt, sample))
    old = {(condition, prompt.id, sample): row for (condition, prompt, sample), row in chosen.items()}
    task = plan.task.following({key: row["token_ids"] for key, row in old.items()}, limits.near_tie)

    changed = set()
    with progress.bar("Checking stored rows", len(old)) as advance:
        for _, outcome in evaluate(
            readings.backend, list(wanted), [task], plan.spec.seed, lambda _, c: wanted[c]
        ):
            for condition, new in zip(outcome.conditions, outcome.rows.iter_rows(named=True), strict=True):
                if not _same(old[condition, new["prompt_id"], new["sample"]], new, limits):
                    changed.add((condition.series, new["schedule"]))
            advance(len(outcome.rows))
    return changed


def _sample(plan: Plan, stored: Stored) -> dict[tuple[Condition, Prompt, int], dict]:
    """Stored rows of the plan, spread over each ladder's doses and prompts."""
    planned = {(condition_key(c.columns), c.inviting): c for c in plan.conditions}
    rows = stored.generations.filter(round=0).with_row_index()
    prompts = {prompt.id: prompt for prompt in plan.task.listed}
    ladders: dict[tuple, list[tuple[Condition, pl.Series]]] = defaultdict(list)
    for own in (
        rows.group_by(*CONDITION_KEY, "inviting", maintain_order=True).agg("index").get_column("index")
    ):
        first = rows.row(own[0], named=True)
        if condition := planned.get((condition_key(first), first["inviting"])):
            ladders[condition.series, cell(condition), condition.inviting].append((condition, own))

    chosen = {}
    for turn, doses in enumerate(ladders.values()):
        known = prompts | {prompt.id: prompt for prompt in plan.task.prompts(doses[0][0])}
        count = ROWS if doses[0][0].edits else CLEAN_ROWS
        for number in range(count):
            condition, indices = doses[round(number * (len(doses) - 1) / (count - 1))]
            row = rows.row(indices[(turn * ROWS + number) % len(indices)], named=True)
            if row["prompt_id"] in known:
                chosen[condition, known[row["prompt_id"]], row["sample"]] = row
    return _one_text_each(chosen)


def _one_text_each(
    rows: dict[tuple[Condition, Prompt, int], dict],
) -> dict[tuple[Condition, Prompt, int], dict]:
    """Conditions with the same edits share a pass, which can follow only one stored text.

    Theirs differ where a later sweep added a topic, and a near tie went the other way in its batch.
    """
    followed: dict[tuple, list[int]] = {}
    kept = {}
    for (condition, prompt, sample), row in rows.items():
        if followed.setdefault((condition.edits, prompt, sample), row["token_ids"]) == row["token_ids"]:
            kept[condition, prompt, sample] = row
    return kept


def _same(old: dict, new: dict, limits: Rounding) -> bool:
    def close(name: str, share: float, margin: float) -> bool:
        if old[name] is None or new[name] is None:
            return old[name] is new[name]
        return bool(abs(old[name] - new[name]) <= share * abs(old[name]) + margin)

    return (
        old["token_ids"] == new["token_ids"]
        and (old["text"] == new["text"] or not old["token_ids"])
        and old["gate_open"] == new["gate_open"]
        and close("alpha", limits.share, 0)
        and close("edit_distance", limits.share, limits.share / 100)
        and close("token_prob", limits.logits, 1e-7)
        and close("logit_difference", limits.share, limits.logits)
    )
