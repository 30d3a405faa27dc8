"""Searching for the best intervention on some prompts, and confirming it on the others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
import polars as pl

from interv._util import cache, progress
from interv.analysis import BUDGET, wording
from interv.analysis.conditions import CONTROLS, PAPER
from interv.analysis.ranking import check_budget
from interv.engine import record
from interv.engine.pipeline import backend_for
from interv.engine.plan import Condition
from interv.errors import InputError, RunError
from interv.methods import PROMPTING
from interv.spec.sweep import ARTIFACTS, Schedule, Spec, make_spec
from interv.store.schema import CONDITION
from interv.workbench.bench import Bench, new_bench, one_topic
from interv.workbench.intervention import Intervention, check_writable, split_shared
from interv.workbench.scoring import Judging, Score, label, score
from interv.workbench.search import Candidate, first_look, search

METHODS = ("logit-lens", "steering", "probe")
PROMPTS = 96
FEWEST_PROMPTS = 4
MOST_CANDIDATES = 4000

# Judged rows for (candidate, prompt) pairs, in their order. The candidate None is the clean model.
Generate = Callable[[list[tuple[int | None, str]]], pl.DataFrame]


@dataclass(frozen=True, eq=False, repr=False)
class Tuned:
    """With no candidate that qualifies, `winner`, `held_out`, `intervention` and `folder` are None."""

    budget: float
    candidates: pl.DataFrame  # each one's result on the search prompts that it was given
    generations: pl.DataFrame  # every row generated, with `held_out` saying which half it is from
    grid: int  # the generations that a sweep of all the candidates would take
    winner: int | None  # a row of `candidates`
    held_out: Score | None
    intervention: Intervention | None = None
    folder: Path | None = None

    @property
    def confirmed(self) -> bool:
        """Whether the winner also kept to the budget, and beat the clean model, on held-out prompts."""
        found = self.held_out
        return found is not None and found.within(self.budget) and found.success > found.clean_success

    def __repr__(self) -> str:
        used = len(self.generations)
        cost = (
            f"Used {used:,} generations, counting clean and held-out ones: {used / self.grid:.0%} of the "
            f"{self.grid:,} in the full grid of {wording.count(len(self.candidates), 'candidate')}."
        )
        if self.winner is None or self.held_out is None:
            return (
                f"Nothing qualifies: no candidate that ran on all the search prompts beat the clean model's "
                f"success within {self.budget:g} of its coherence. Nothing was saved. Try a larger --budget "
                f"or --max-generations, or other layers and strengths.\n{cost}"
            )
        best, found = self.candidates.row(self.winner, named=True), self.held_out
        lines = [
            f"Best for {best['topic']}: {label(best)}",
            f"On the {best['prompts']} search prompts: success {wording.percent(best['success'])}, "
            f"coherence change {wording.number(best['coherence_change'], '+.2f')}.",
            f"On {found.prompts} held-out prompts:",
            *found.lines(),
        ]
        if not found.within(self.budget):
            lines.append(f"NOT CONFIRMED: on the held-out prompts it misses the budget of {self.budget:g}.")
        elif not self.confirmed:
            lines.append("NOT CONFIRMED: on the held-out prompts it succeeds no more than the clean model.")
        else:
            sure = found.change_low is not None and found.change_low >= -self.budget
            doubt = "" if sure else ", though its interval reaches beyond it"
            lines.append(
                f"Confirmed: its mean coherence there is within the budget of {self.budget:g}{doubt}."
            )
        if best["schedule"] != PAPER:
            lines.append(
                f"{best['schedule']} watches the keywords that define success, so this isn't the paper's "
                "protocol. For that, use --schedule always."
            )
        if best["method"] in CONTROLS:
            lines.append(f"{best['method']} is a control, not an interpretability method.")
        return "\n".join([*lines, cost, *[f"Saved in {self.folder}"] * bool(self.folder)])


def tune(
    spec: str | Path | Spec | None = None,
    /,
    *,
    budget: float = BUDGET,
    max_generations: int | None = None,
    **settings: Any,
) -> Tuned:
    """Search for the highest success whose mean coherence is within `budget` of clean, and save it in `out`.

    `spec` and `settings` are a sweep's, for one topic: their grid is the set of candidates.
    """
    check_budget(budget)
    given = make_spec(spec, **settings)
    bench = _bench(given)
    plan, checkpoint = bench.plan, bench.plan.checkpoint
    prompts = [prompt.text for prompt in plan.prompts]
    name = "-".join([Path(given.model_name).name, *"".join(map(_safe, plan.topics[0].name[:40])).split()])
    digest = cache.digest(record.grid_name(given), given.judge, given.rubric, budget, max_generations)[:8]
    folder = (given.out or Path("interventions") / f"{name}-{digest}").expanduser()
    check_writable(folder)
    allowance(
        _candidates([c for c in plan.conditions if c.edits], checkpoint.layers), prompts, max_generations
    )
    judging = Judging(given)

    conditions = bench.edits()
    for placement, shared in bench.fitted.shared.items():
        split_shared(placement.method.name, shared)  # a winner that can't be saved would waste the search
    for line in bench.skipped():
        progress.say(f"Not a candidate: {line}")
    candidates = _candidates(conditions, checkpoint.layers)
    limit = allowance(candidates, prompts, max_generations)

    def generate(pairs: list[tuple[int | None, str]]) -> pl.DataFrame:
        wanted: dict[int | None, list[str]] = {}
        for index, prompt in pairs:
            wanted.setdefault(index, []).append(prompt)
        clean = bench.clean(conditions[0])
        rows = bench.generate({clean if i is None else conditions[i]: texts for i, texts in wanted.items()})
        places = {index: place for place, index in enumerate(wanted)}
        found = {key: row for row, key in enumerate(rows.select("condition", "prompt").rows())}
        rows = judging(rows[[found[places[index], prompt] for index, prompt in pairs]].drop("condition"))
        advance(len(rows))
        return rows

    table = pl.DataFrame([bench.columns(condition) for condition in conditions], schema=CONDITION)
    with progress.bar("Tuning, at most", limit) as advance:
        tuned = search_and_confirm(table, candidates, prompts, generate, budget, limit, given.seed)
    if tuned.winner is None:
        return tuned
    searched = tuned.generations.filter(~pl.col("held_out"))["prompt"].unique()
    best = bench.intervention(
        conditions[tuned.winner], held_out=tuned.held_out, searched=sorted(map(prompt_digest, searched))
    )
    return replace(tuned, intervention=best, folder=best.save(folder))


def search_and_confirm(
    table: pl.DataFrame,
    candidates: Sequence[Candidate],
    prompts: list[str],
    generate: Generate,
    budget: float,
    limit: int,
    seed: int,
) -> Tuned:
    """The whole procedure, apart from the model, so that it can be replayed on a stored grid."""
    shuffled = [prompts[index] for index in np.random.default_rng(seed).permutation(len(prompts))]
    held_out, searched = shuffled[: len(prompts) // 2], shuffled[len(prompts) // 2 :]
    made: list[pl.DataFrame] = []

    def evaluate(pairs: Sequence[tuple[int | None, int]]) -> np.ndarray:
        made.append(generate([(index, searched[prompt]) for index, prompt in pairs]))
        return made[-1].select(pl.col("success", "coherence").cast(pl.Float64)).to_numpy()

    clean = evaluate([(None, prompt) for prompt in range(len(searched))])
    if np.isnan(clean[:, 1]).all():
        raise RunError(
            "The judge scored none of the clean texts, so there is no budget to keep. Try another."
        )
    outcome = search(candidates, clean, evaluate, budget, limit - len(prompts) - len(held_out), seed)
    confirmation = None
    if outcome.winner is not None:
        made.append(generate([(index, prompt) for index in (outcome.winner, None) for prompt in held_out]))
        confirmation = score(made[-1][: len(held_out)], made[-1][len(held_out) :])

    def mean(values: np.ndarray) -> pl.Series:
        return pl.Series(np.ma.masked_invalid(values).mean(1).filled(np.nan), nan_to_null=True)

    return Tuned(
        budget,
        table.with_columns(
            prompts=pl.Series(np.isfinite(outcome.success).sum(1)),
            success=mean(outcome.success),
            coherence_change=mean(outcome.coherence - clean[:, 1]),
        ),
        pl.concat(made).with_columns(held_out=pl.col("prompt").is_in(held_out)),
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


def prompt_digest(prompt: str) -> str:
    return cache.digest(prompt)[:12]


def _bench(spec: Spec) -> Bench:
    alphas = (
        [a for values in spec.alpha.values() for a in values] if isinstance(spec.alpha, dict) else spec.alpha
    )
    refusals = {
        "tune needs a judge to keep its coherence budget. Drop --judge none.": spec.judge == "none",
        "Prompting edits no activation, so it can't be tuned. Drop it.": PROMPTING in spec.method,
        "tune brings a topic about, so it takes only positive strengths and α. To measure suppression, use "
        "`interv sweep`.": any(dose <= 0 for dose in (*spec.strength, *alphas)),
        "tune takes one sample a prompt, in one process. Drop samples and shard.": spec.samples > 1
        or spec.shard,
    }
    if reason := next((reason for reason, applies in refusals.items() if applies), None):
        raise InputError(reason)
    defaults = {
        "method": [*METHODS, *(method for name, method in ARTIFACTS.items() if getattr(spec, name))],
        "keep_error": True,
        "max_prompts": None if spec.prompts else PROMPTS,
    }
    spec = make_spec(spec, **{n: value for n, value in defaults.items() if n not in spec.model_fields_set})
    inputs = one_topic(spec)
    if len(inputs.prompts) < FEWEST_PROMPTS:
        raise InputError(
            f"tune holds half of the prompts out, so it needs at least {FEWEST_PROMPTS}. Give more."
        )
    if "schedule" not in spec.model_fields_set and inputs.topics[0].forms:
        spec = make_spec(spec, schedule=get_args(Schedule))
    backend = backend_for(spec)
    if not spec.layer and not (spec.sae or spec.reft or spec.vector):  # those bring their own layers
        spec = make_spec(spec, layer=[backend.checkpoint.layers * eighths // 8 for eighths in (4, 6, 7)])

    bench = new_bench(spec, inputs, backend)
    unnamed = {PROMPTING, *CONTROLS} - set(spec.method)
    bench.plan.conditions = [c for c in bench.plan.conditions if c.method not in unnamed]
    if len(bench.plan.conditions) > MOST_CANDIDATES:
        raise InputError(f"tune takes at most {MOST_CANDIDATES:,} candidates. Use fewer layers or strengths.")
    return bench


def _candidates(conditions: list[Condition], layers: int) -> list[Candidate]:
    return [
        Candidate(
            c.method,
            (c.schedule, c.positions, c.keep_error, c.placement.artifact and c.placement.artifact.name),
            (c.placement.layer or 0) / layers,
            c.strength or c.alpha or 0.0,
        )
        for c in conditions
        if c.placement
    ]


def _safe(character: str) -> str:
    return character.lower() if character.isalnum() else " "
