"""Searching for the best intervention on some prompts, and confirming it on the others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from interv.analysis import coherent_success
from interv.analysis.coherent_success import NO_RULES, Rules
from interv.analysis.conditions import PAPER
from interv.errors import InputError, RunError
from interv.interventions.intervention import Intervention
from interv.metrics.loops import repeats_itself
from interv.report import words as say
from interv.report.score import Score, label, score
from interv.workbench.search import Candidate, first_look, search

# Judged rows for (candidate, prompt) pairs, in their order. The candidate None is the clean model.
Generate = Callable[[list[tuple[int | None, str]]], pl.DataFrame]


@dataclass(frozen=True, eq=False, repr=False)
class Tuned:
    """With no candidate that qualifies, `winner`, `held_out`, `intervention` and `folder` are None."""

    budget: float
    candidates: pl.DataFrame  # each one's coherent `success` on the search prompts that it was given
    generations: pl.DataFrame  # every row generated, with `held_out` saying which half it is from
    grid: int  # the generations that a sweep of all the candidates would take
    winner: int | None  # a row of `candidates`
    held_out: Score | None
    intervention: Intervention | None = None
    folder: Path | None = None

    @property
    def confirmed(self) -> bool:
        """Whether the winner's coherent success beat the clean model's on held-out prompts, beyond noise."""
        return bool(self.held_out and self.held_out.beats_clean)

    def __repr__(self) -> str:
        used = len(self.generations)
        cost = (
            f"Used {used:,} generations, counting clean and held-out ones: {used / self.grid:.0%} of the "
            f"{self.grid:,} in the full grid of {say.count(len(self.candidates), 'candidate')}."
        )
        if self.winner is None or self.held_out is None:
            return (
                "Nothing qualifies: no candidate that ran on all the search prompts had more coherent "
                "successes than the clean model. Nothing was saved. Try a larger --budget or "
                f"--max-generations, or other layers and strengths.\n{cost}"
            )
        best, found = self.candidates.row(self.winner, named=True), self.held_out
        lines = [
            f"Best for {best['topic']}: {label(best)}",
            f"On the {best['prompts']} search prompts: coherent success {say.percent(best['success'])}.",
            f"On {found.prompts} held-out prompts:",
            *found.lines(),
            "Confirmed: there its coherent success beats the clean model's, beyond noise."
            if self.confirmed
            else "NOT CONFIRMED: there its coherent success doesn't beat the clean model's beyond noise.",
        ]
        if best["schedule"] != PAPER:
            lines.append(
                f"Schedule {best['schedule']} isn't the paper's protocol. For that, use --schedule always."
            )
        if best["role"] == "control":
            lines.append(f"{best['method']} is a control, not an interpretability method.")
        saved = [f"Saved in {self.folder}"] if self.folder else []
        return "\n".join([*lines, cost, *saved])


def search_and_confirm(
    table: pl.DataFrame,
    candidates: Sequence[Candidate],
    prompts: list[str],
    generate: Generate,
    budget: float,
    limit: int,
    seed: int,
    rules: Rules = NO_RULES,
) -> Tuned:
    """The whole procedure, apart from the model, so that it can be replayed on a stored grid."""
    shuffled = [prompts[index] for index in np.random.default_rng(seed).permutation(len(prompts))]
    held_out, searched = shuffled[: len(prompts) // 2], shuffled[len(prompts) // 2 :]
    made: list[pl.DataFrame] = []

    def evaluate(pairs: Sequence[tuple[int | None, int]]) -> np.ndarray:
        made.append(generate([(index, searched[prompt]) for index, prompt in pairs]))
        rows = made[-1].with_columns(achieved="success", about=pl.lit("topic"))
        earned = pl.col("success") & ~coherent_success.echoing(rows, rules.chat)
        # As in a sweep, no loop gains by a style's lower floor. The clean texts come first, and set both.
        usual = made[0].select(coherent_success.floor(pl.col("coherence"), budget)).item()
        if style and usual:
            loops = pl.Series([repeats_itself(text) for text in rows["text"]])
            earned &= ~(loops & (pl.col("coherence") < usual)).fill_null(False)
        return rows.select(earned, "coherence").cast(pl.Float64).to_numpy()

    style = next((topic.style for topic in rules.topics.values()), None)
    clean = evaluate([(None, prompt) for prompt in range(len(searched))])
    if np.isnan(clean[:, 1]).all():
        raise RunError(
            "The judge scored none of the clean texts, so there is no floor to reach. Try another."
        )
    floor = made[0].select(coherent_success.floor(pl.col("coherence"), budget)).item()
    if style:
        floor = style.floor(floor, float(np.nanmean(clean[:, 1])), budget)
    outcome = search(candidates, clean, evaluate, floor, limit - len(prompts) - len(held_out), seed)
    confirmation, searching = None, sum(map(len, made))
    if outcome.winner is not None:
        made.append(generate([(index, prompt) for index in (outcome.winner, None) for prompt in held_out]))
        confirmation = score(made[-1][: len(held_out)], made[-1][len(held_out) :], budget, rules)

    def mean(values: np.ndarray) -> pl.Series:
        return pl.Series(np.ma.masked_invalid(values).mean(1).filled(np.nan), nan_to_null=True)

    return Tuned(
        budget,
        table.with_columns(
            prompts=pl.Series(np.isfinite(outcome.success).sum(1)),
            success=mean(outcome.success * (outcome.coherence >= floor)),
            raw_success=mean(outcome.success),
            coherence_change=mean(outcome.coherence - clean[:, 1]),
        ),
        pl.concat(made).with_columns(held_out=pl.int_range(pl.len()) >= searching),
        (len(candidates) + 1) * len(prompts),
        outcome.winner,
        confirmation,
    )


def allowance(candidates: Sequence[Candidate], prompts: Sequence[str], given: int | None) -> int:
    """The most generations to use in all: by default a fifth of the full grid's."""
    # Clean rows, one candidate on every prompt, and a first look at the rest.
    fewest = 2 * len(prompts) + len(first_look(candidates))
    if given is None:
        return max((len(candidates) + 1) * len(prompts) // 5, fewest + len(prompts))
    if given < fewest:
        raise InputError(
            f"--max-generations must be at least {fewest} for these candidates and prompts. Raise it, or "
            "use fewer methods, layers or prompts."
        )
    return given
