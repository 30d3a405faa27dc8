"""A few conditions on a few prompts, from settings or a saved intervention, with no run folder."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from interv.analysis.coherent_success import Rules
from interv.data.prompts import Prompt
from interv.engine.inputs import Inputs, read_inputs
from interv.engine.plan import Plan, lay_out, place_methods
from interv.engine.score import Scorers, with_verdicts
from interv.engine.session import Engine, readings_for
from interv.errors import InputError
from interv.interventions.condition import Condition
from interv.interventions.edit import Edit
from interv.interventions.intervention import Intervention
from interv.interventions.origin import ModelRecord, shape
from interv.methods import ARTIFACTS
from interv.report import words as say
from interv.spec.sweep import Spec, make_spec
from interv.store.info import TopicInfo
from interv.workbench.saved import plan_saved

if TYPE_CHECKING:
    from interv.backends.base import Backend
    from interv.judges.judge import Judge


@dataclass(frozen=True, eq=False)
class Bench:
    """No model runs before `checked`."""

    plan: Plan
    backend: Backend
    scorers: Scorers = field(default_factory=dict)
    topics: Mapping[str, TopicInfo] = field(default_factory=dict)

    @property
    def edited(self) -> list[Condition]:
        return [condition for condition in self.plan.conditions if condition.goal]

    @property
    def rules(self) -> Rules:
        return Rules(self.topics, self.plan.spec.chat)

    def checked(self, session: Engine, judged: bool) -> Bench:
        """With its scorers, and its topics' examples. Without a judge, only a fit or a prompt needs those."""
        from interv.engine.examples import check_topics

        plan = self.plan
        waiting = [edit for c in self.edited for edit in c.edits if not edit.fits and not edit.shown]
        if not judged and not any("pairs" in edit.needs or edit.placement == "examples" for edit in waiting):
            plan = replace(plan, inputs=replace(plan.inputs, sampled=[]))
        topics, scorers = check_topics(session, plan, self.backend, judged=judged)
        return Bench(plan, self.backend, scorers, topics)

    def ready(self) -> Bench:
        """With its edits fitted and dosed."""
        from interv.engine.dose import dose
        from interv.engine.examples import with_examples
        from interv.engine.fit import fit

        # A dictionary's rows with no edit belong to a sweep.
        plan = with_examples(self.plan.keeping(self.edited), self.topics)
        readings = readings_for(plan, self.backend)
        bench = replace(self, plan=dose(fit(plan, readings), readings))
        if not bench.edited:
            raise InputError(f"Nothing can run. {' '.join(bench.skipped())} Try another method or strength.")
        return bench

    def judge(self, session: Engine) -> Judge | None:
        judge = session.judge(self.plan.spec)
        return judge and judge.for_style(topic.instruction or "" for topic in self.plan.topics)

    def skipped(self) -> list[str]:
        entries = [skip.model_dump() for skip in self.plan.skipped]
        return say.skips(pl.DataFrame(entries, infer_schema_length=None)) if entries else []

    def generate(self, pairs: Sequence[tuple[Condition, Prompt]]) -> pl.DataFrame:
        """Each pair's samples, scored for success, in the order of the pairs."""
        from interv.engine.evaluate import evaluate

        plan = self.plan
        wanted: dict[Condition, list[tuple[Prompt, int]]] = defaultdict(list)
        for condition, prompt in pairs:
            wanted[condition] += [(prompt, sample) for sample in range(plan.task.samples)]
        order = {(condition, prompt.id): place for place, (condition, prompt) in enumerate(pairs)}
        found = [
            each
            for _, each in evaluate(
                self.backend, list(wanted), [plan.task], plan.spec.seed, lambda _, c: wanted[c]
            )
        ]
        places = [
            order[key] for each in found for key in zip(each.conditions, each.rows["prompt_id"], strict=True)
        ]
        rows = pl.concat(each.rows for each in found).sort(pl.Series(places), "sample")
        return with_verdicts(rows, plan.topics, self.scorers)

    def standalone(self, condition: Condition, **results: Any) -> Intervention:
        """Its intervention, with all that it needs in order to run elsewhere."""
        from interv.backends.deferred import concrete

        plan, checkpoint, backend = self.plan, self.plan.checkpoint, self.backend
        model = ModelRecord(
            id=checkpoint.id,
            revision=checkpoint.revision,
            adapter=checkpoint.adapter.id if checkpoint.adapter else None,
            remote=backend.remote,
            dtype=backend.dtype,
            **shape(checkpoint),
        )
        edits = [
            replace(self._with_ends(edit), shared=tuple(concrete(each, backend) for each in edit.shared))
            for edit in condition.edits
        ]
        origin = plan.encoder.settings | {"model": model, "max_new_tokens": plan.spec.max_new_tokens}
        return condition.intervention.with_edits(edits).model_copy(update=origin | results)

    def _with_ends(self, edit: Edit) -> Edit:
        """A saved file has no examples, so it keeps their projections. Bundled ones can be read later."""
        from interv.workbench.projections import has_direction, with_ends

        plan, topic = self.plan, edit.topic
        own = plan.spec.examples is not None or topic.pairs is not None or topic.name in plan.inputs.kept
        fitted_here = bool(plan.placed) and has_direction(edit, plan.checkpoint.width)
        if fitted_here and (own or "pairs" in edit.needs) and topic.name in plan.pairs:
            return with_ends(edit, readings_for(plan, self.backend))
        return edit


def new_bench(plan: Plan, backend: Backend) -> Bench:
    if not plan.task.judged:
        raise InputError(
            "A/B items are scored, with nothing to generate. Use `interv sweep`, or give them as --pairs."
        )
    return Bench(plan, backend)


def open_bench(
    session: Engine,
    source: Intervention | str | Path | None,
    given: Mapping[str, Any],
    method: str,
    strengths: Sequence[float] = (),
) -> Bench:
    """A bench for a saved intervention with `given` on top, or else for `given` alone.

    `method` and `strengths` are for where neither names any.
    """
    if source is not None:
        return new_bench(*plan_saved(session, source, given))
    settings = session.settings(given)
    spec = make_spec(**settings)
    inputs, backend = one_topic(spec), session.backend(spec)
    spec = make_spec(spec, method=methods_named(settings, "steering" if inputs.sampled else method))
    return new_bench(lay_out(place_methods(spec, inputs, backend.checkpoint), strengths), backend)


def one_topic(spec: Spec) -> Inputs:
    if "topic" not in spec.model_fields_set:
        raise InputError("Name a topic, such as --topic coffee.")
    inputs = read_inputs(spec.model_copy(update={"side_effects": False}))
    if len(inputs.topics) > 1:
        raise InputError("An intervention aims at one topic. Give one --topic, or use `interv sweep`.")
    return inputs


def methods_named(settings: Mapping[str, Any], default: str) -> Any:
    """The methods asked for, or else those whose artifacts were given, or else the default."""
    return settings.get("method") or [m for name, m in ARTIFACTS.items() if name in settings] or default
