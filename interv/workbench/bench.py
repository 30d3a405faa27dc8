"""A few conditions on a few prompts, from settings or a saved intervention, with no run folder."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from interv.backends import open_backend
from interv.data.prompts import Prompt
from interv.engine.plan import Condition, Inputs, Plan, make_plan, read_inputs
from interv.errors import InputError
from interv.methods import REGISTRY
from interv.spec.sweep import ARTIFACTS, Spec, make_spec
from interv.store.schema import CONDITION
from interv.workbench.intervention import (
    Intervention,
    ModelRecord,
    TopicRecord,
    code_digest,
    load_intervention,
    shape,
    split_shared,
)

if TYPE_CHECKING:
    from interv.backends.base import Backend
    from interv.engine.fitting import Fitted

# Stands for a prompt file: the plan names it in messages, and adds no prompts that invite a topic.
TYPED = "your input"
_FITTED_WITH = ("topic", "layer", "pairs", "feature", "lens_cutoff", "bos", *ARTIFACTS)


@dataclass(frozen=True, eq=False)
class Bench:
    """No model runs until `fitted` is read."""

    plan: Plan
    backend: Backend
    saved: Intervention | None = None

    @cached_property
    def fitted(self) -> Fitted:
        from interv.engine.fitting import Fitted, fit_methods
        from interv.methods.base import Fit

        saved, conditions = self.saved, self.plan.conditions
        edits = [condition for condition in conditions if condition.edits]
        if not saved or any((c.strength, c.schedule) != (saved.strength, saved.schedule) for c in edits):
            return fit_methods(self.plan, self.backend)
        # The saved α is the one that was confirmed, so it isn't solved again.
        placement = self.plan.placements[0]
        return Fitted(
            conditions,
            {placement: saved.constants | saved.shared},
            {(placement, saved.topic.name): Fit(saved.target, saved.feature)},
            {condition: saved.alpha for condition in edits if condition.strength is not None},
        )

    def edits(self) -> list[Condition]:
        """The conditions, other than the clean one, that can run."""
        found = [condition for condition in self.fitted.conditions if condition.method != "clean"]
        if not found:
            raise InputError(f"Nothing can run. {' '.join(self.skipped())} Try another method or strength.")
        return found

    def clean(self, like: Condition) -> Condition:
        return Condition("clean", like.topic, inviting=like.inviting)

    def skipped(self) -> list[str]:
        from interv.analysis import wording

        return (
            wording.skips(pl.DataFrame(self.plan.skipped, infer_schema_length=None))
            if self.plan.skipped
            else []
        )

    def columns(self, condition: Condition) -> dict[str, Any]:
        from interv.engine.batches import Batcher

        return Batcher(self.plan, self.fitted, self.backend).columns(condition)

    def generate(self, wanted: Mapping[Condition, Collection[str]]) -> pl.DataFrame:
        """Rows for each condition on its prompts. The column `condition` is its place in `wanted`."""
        from interv.engine.generation import generate_rows

        samples = range(self.plan.spec.samples)
        done = {
            c: {(p.text, s) for p in self.plan.prompts_for(c) if p.text not in texts for s in samples}
            for c, texts in zip(wanted, map(set, wanted.values()), strict=True)
        }
        batches = generate_rows(self.plan, self.fitted, self.backend, list(wanted), done)
        places = pl.DataFrame([self.columns(c) for c in wanted], schema=CONDITION).with_row_index("condition")
        rows = pl.concat(rows for rows, _ in batches).join(places, on=CONDITION.names(), nulls_equal=True)
        return rows.sort("condition", "prompt", "sample")

    def intervention(self, condition: Condition, **results: Any) -> Intervention:
        assert condition.placement
        plan, method, topic = self.plan, condition.placement.method, condition.topic
        columns, checkpoint = self.columns(condition), plan.checkpoint
        shared, constants = split_shared(condition.method, self.fitted.shared[condition.placement])
        additive = method.additive
        where: dict[str, Any] = {"remote": self.backend.remote, "dtype": self.backend.dtype}
        fields: dict[str, Any] = {name: columns[name] for name in CONDITION if name != "transfer"} | {
            "model": ModelRecord(
                id=checkpoint.id, revision=checkpoint.revision, **where, **shape(checkpoint)
            ),
            "topic": TopicRecord(
                name=topic.name, forms=topic.forms, words=topic.words, detector=code_digest(topic.detector)
            ),
            "additive": additive,
            "code": None if additive or condition.method in REGISTRY else code_digest(method.functions),
            "chat": plan.spec.chat,
            "bos": plan.bos,
            "max_new_tokens": plan.spec.max_new_tokens,
        }
        if self.saved:
            fields |= {name: getattr(self.saved, name) for name in ("topic", "artifact", "searched")}
        fields |= {"shared": shared, "target": self.fitted.fit(condition).target} | results
        return Intervention(**fields, constants=constants, functions=method.functions)


def new_bench(spec: Spec, inputs: Inputs, backend: Backend, saved: Intervention | None = None) -> Bench:
    if saved:
        saved.check(backend.checkpoint, spec.allow_transfer)
    plan = make_plan(spec, inputs, backend.checkpoint)

    def named(c: Condition) -> Condition:
        if not c.placement:
            return c
        keep_error = c.keep_error and c.placement.method.reconstructs  # others have no error to keep
        return replace(c, method=saved.method if saved else c.method, keep_error=keep_error)

    # A dictionary's no-edit rows belong to a sweep.
    plan.conditions = [named(c) for c in plan.conditions if c.edits or not c.placement]
    return Bench(plan, backend, saved)


def open_bench(
    source: Intervention | str | Path | None, settings: dict[str, Any], prompts: list[Prompt] | None = None
) -> Bench:
    """A bench for a saved intervention with `settings` on top, or for `settings` alone."""
    settings = {name: value for name, value in settings.items() if value is not None}
    saved = source
    if isinstance(saved, str | Path):
        methods = make_spec(method=settings.pop("method", [])).method
        saved = load_intervention(saved, method=methods[0] if methods else None)
    spec = saved_spec(saved, settings) if saved else make_spec(**settings)
    topics = [saved.as_topic(spec.concepts)] if saved else one_topic(spec).topics
    inputs = Inputs(topics, prompts or read_inputs(spec).prompts)
    if prompts:
        spec = make_spec(spec, prompts=TYPED)
    backend = open_backend(
        spec.model_name,
        remote=spec.remote is not None,
        device=spec.device,
        dtype=spec.dtype,
        batch_size=spec.batch_size,
        earlier=(saved.model.id, saved.model.revision) if saved else None,
    )
    return new_bench(spec, inputs, backend, saved)


def saved_spec(saved: Intervention, settings: dict[str, Any]) -> Spec:
    if fixed := [name for name in ("method", *_FITTED_WITH) if name in settings]:
        raise InputError(
            f"A saved intervention is already fitted, so --{fixed[0].replace('_', '-')} can't change it. "
            "Drop one or the other."
        )
    if saved.model.remote and not settings.keys() & {"model", "remote"}:
        raise InputError(
            f"This intervention was made on NDIF. Run it there with --remote {saved.model.id}, or here "
            f"with --model {saved.model.id}."
        )
    kept = ("schedule", "positions", "keep_error", "chat", "bos", "max_new_tokens", "layer")
    own = {name: getattr(saved, name) for name in kept} | {"model": saved.model.id}
    own |= {"alpha": saved.alpha} if saved.strength is None else {"strength": saved.strength}
    if isinstance(settings.get("alpha"), dict):
        raise InputError("Give a saved intervention's --alpha as a plain number.")
    return make_spec(make_spec(method=saved.as_method(), **own), **settings)


def one_topic(spec: Spec) -> Inputs:
    if "topic" not in spec.model_fields_set and not spec.concepts:
        raise InputError("Name a topic, such as --topic coffee.")
    inputs = read_inputs(spec)
    if len(inputs.topics) > 1:
        raise InputError("An intervention aims at one topic. Give one --topic, or use `interv sweep`.")
    return inputs


def methods_named(settings: Mapping[str, Any], default: str) -> Any:
    """The methods asked for, or else those whose artifacts were given, or else the default."""
    return settings.get("method") or [m for name, m in ARTIFACTS.items() if settings.get(name)] or default
