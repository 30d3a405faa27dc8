"""Finding doses: a short pilot shows where an edit starts to work, and where its text collapses.

It uses bundled prompts that are never scored, and no judge, so that a run has one grid under every judge.
Doses lie on a lattice, so that one calibration serves the pilot and whatever ladder it chooses.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from interv._util import progress
from interv.data.prompts import Message, Prompt, inviting_prompts, pilot_prompts
from interv.engine.batches import run
from interv.engine.calibration import solve
from interv.engine.conditions import RUNGS, Condition
from interv.engine.fitting import Fitted
from interv.engine.generation import row_calls
from interv.engine.side_effects import kl_calls
from interv.store.info import LADDER_COLUMNS, Ladder
from interv.topics import succeeds

STEPS = 20  # of the lattice, in a factor of ten
TRIED_EVERY = 4
STRENGTHS = (0.025, 2.5)
PROMPTS = 5
COLLAPSED = 0.7  # of the clean texts' share of distinct tokens
MARGIN = 1  # steps between the top rung and that point
NARROWEST, WIDEST = 8, 12  # a ladder's height in steps: a factor of 2.5 to 4
CLEARLY_BETTER = 0.2


class Trial(NamedTuple):
    """Means over the pilot's prompts."""

    variety: float  # the share of a text's tokens that are distinct
    worked: float  # the share of texts that meet the goal; a behaviour's scorer isn't asked
    kl: float = 0.0  # for A/B items, in place of those two


def find_doses(fitted: Fitted, known: Sequence[Ladder] = ()) -> list[Ladder]:
    """Give every condition of the plan its dose and α. Returns the ladders that aren't `known` already."""
    plan, ladders = fitted.plan, {ladder.cell: ladder for ladder in known}
    waiting = [c for c in plan.conditions if c.signs and _cell(c) not in ladders]
    lattices = {(c, sign): _lattice(c, sign) for c in waiting for sign in c.signs}

    def dosed() -> list[Condition]:
        rungs = (
            [_at(c, d) for d in ladders[_cell(c)].doses] if _cell(c) in ladders and c.signs else [c]
            for c in plan.conditions
        )
        return [c for group in rungs for c in group if not c.signs]

    unreachable = solve(fitted, [*dosed(), *(c for lattice in lattices.values() for c in lattice)])
    lattices = {key: [c for c in lattice if c not in unreachable] for key, lattice in lattices.items()}
    tried = {key: lattice[::TRIED_EVERY] for key, lattice in lattices.items() if lattice}
    trials = _run(fitted, [c for group in tried.values() for c in group]) if tried else {}

    found = []
    for c in waiting:
        clean = Condition(c.topic, inviting=c.inviting)
        options = {
            sign: [trials[each] for each in (clean, *tried[c, sign])]
            for sign in c.signs
            if (c, sign) in tried
        }
        if not options:
            plan.skip(
                c.method,
                "no strength can be reached: give --alpha",
                topic=c.topic.name,
                layer=c.columns["layer"],
            )
            continue
        options = {
            sign: [
                t if c.goal == "promote" or c.topic.kind != "topic" else t._replace(worked=1 - t.worked)
                for t in ts
            ]
            for sign, ts in options.items()
        }
        sign = max(options, key=lambda sign: _worth(options[sign]) - CLEARLY_BETTER * (sign > 0))
        doses = [each.alpha or each.strength or 0.0 for each in lattices[c, sign]]
        rungs, start, collapse = (
            choose_by_kl(options[sign], len(doses), plan.spec.kl_budget)
            if plan.inputs.items
            else choose(options[sign], len(doses))
        )
        ends = {"works_from": start, "collapses_at": collapse}
        ladder = Ladder.model_validate(
            c.columns
            | {
                "dose": "strength" if lattices[c, sign][0].strength else "alpha",
                "doses": [doses[i] for i in rungs],
            }
            | {name: None if step is None else doses[step] for name, step in ends.items()}
        )
        found.append(ladders.setdefault(ladder.cell, ladder))

    for c in (c for c in dosed() if c in unreachable):
        where = {"topic": c.topic.name, "layer": c.columns["layer"], "strength": c.strength}
        plan.skip(c.method, f"the strength can't be reached: {unreachable[c]}", **where)
    plan.conditions = [c for c in dosed() if c not in unreachable]
    return found


def choose(trials: list[Trial], size: int) -> tuple[list[int], int | None, int | None]:
    """The rungs, the first dose that works and the point of collapse, as places in a lattice of `size`.

    `trials` are the clean model's, and then those of every `TRIED_EVERY`th place.
    """
    variety = isotonic_regression([trial.variety for trial in trials], increasing=False).x
    worked = np.array([trial.worked for trial in trials[1:]])
    places = TRIED_EVERY * np.arange(-1, len(worked))
    top, start, collapse = size - 1, None, None
    if variety[-1] < COLLAPSED * variety[0]:
        collapse = max(0, round(float(np.interp(-COLLAPSED * variety[0], -variety, places))))
        top = collapse - MARGIN
    if len(working := places[1:][worked > trials[0].worked]):
        start = int(working[0])
        # An edit that stops at the topic may never collapse. Past its best, more only costs.
        if worked.max() == 1:
            top = min(top, int(places[1:][worked.argmax()]) + TRIED_EVERY // 2)
    top = min(max(top, RUNGS - 1), size - 1)
    bottom = (
        top - NARROWEST if start is None else np.clip(start - TRIED_EVERY // 2, top - WIDEST, top - NARROWEST)
    )
    return sorted({round(step) for step in np.linspace(max(bottom, 0), top, RUNGS)}), start, collapse


def choose_by_kl(trials: list[Trial], size: int, budget: float) -> tuple[list[int], None, None]:
    """Rungs that end just inside the KL budget."""
    kl = np.log(np.maximum.accumulate([max(trial.kl, 1e-9) for trial in trials[1:]]))
    top = int(np.interp(np.log(budget), kl, TRIED_EVERY * np.arange(len(kl)))) - MARGIN
    top = min(max(top, RUNGS - 1), size - 1)
    return sorted({round(step) for step in np.linspace(max(top - WIDEST, 0), top, RUNGS)}), None, None


def _worth(trials: list[Trial]) -> float:
    return max(trial.worked for trial in trials if trial.variety >= COLLAPSED * trials[0].variety)


def _cell(condition: Condition) -> tuple[object, ...]:
    columns = condition.columns
    return tuple(columns[name] for name in LADDER_COLUMNS)


def _at(condition: Condition, dose: float) -> Condition:
    assert condition.placement
    if condition.placement.method.has_strength:
        return replace(condition, signs=(), strength=dose)
    return replace(condition, signs=(), alpha=dose)


def _lattice(condition: Condition, sign: int) -> list[Condition]:
    assert condition.placement
    method = condition.placement.method
    first, last = (
        round(STEPS * math.log10(end)) for end in (STRENGTHS if method.has_strength else method.alphas)
    )
    return [_at(condition, sign * float(f"{10 ** (step / STEPS):.2g}")) for step in range(first, last + 1)]


def _run(fitted: Fitted, conditions: list[Condition]) -> dict[Condition, Trial]:
    plan = fitted.plan
    conditions = [*dict.fromkeys(Condition(c.topic, inviting=c.inviting) for c in conditions), *conditions]
    chat = plan.spec.chat or any(prompt.messages for prompt in plan.prompts)

    def wanted(c: Condition) -> list[tuple[Prompt, int]]:
        prompts = inviting_prompts(c.topic, pilot=True) if c.inviting else pilot_prompts(openings=not chat)
        prompts = [replace(p, messages=(Message("user", p.text),)) for p in prompts] if chat else prompts
        return [(prompt, 0) for prompt in prompts[:PROMPTS]]

    found: dict[Condition, list[Trial]] = defaultdict(list)
    with progress.bar("Finding doses", PROMPTS * len(conditions)) as advance:
        for batch in run(fitted, kl_calls(fitted, conditions, wanted)) if plan.inputs.items else ():
            for condition, kl in zip(batch.conditions, batch.rows["value"], strict=True):
                found[condition].append(Trial(1, 0, min(kl, 1e9)))
            advance(len(batch.rows))
        for batch in (
            () if plan.inputs.items else run(fitted, row_calls(fitted, conditions, wanted, overflow=True))
        ):
            rows = batch.rows.select("text", "token_ids").rows()
            for condition, (text, ids) in zip(batch.conditions, rows, strict=True):
                found[condition].append(
                    Trial(
                        len(set(ids[:30])) / len(ids[:30]) * bool(text.strip()),
                        succeeds(condition.topic, text),
                    )
                )
            advance(len(rows))
    return {condition: Trial(*np.mean(trials, axis=0)) for condition, trials in found.items()}
