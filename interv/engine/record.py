"""What run.json says about a sweep: what a reader needs to trust it and to repeat it."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from interv._util.source import is_ours, source_key
from interv.engine import keys
from interv.engine.plan import Plan
from interv.interventions.condition import CLEAN, Condition
from interv.methods import is_built_in
from interv.methods.base import Fit
from interv.spec.command import as_data
from interv.spec.sweep import with_traits
from interv.store.info import FitInfo, ModelInfo, RunInfo, TopicInfo

_PACKAGES = ("interv", "torch", "transformers", "nnsight", "sae-lens", "scikit-learn", "polars")


def run_info(plan: Plan, command: str, identity: dict[str, Any], topics: dict[str, TopicInfo]) -> RunInfo:
    spec, checkpoint, conditions = plan.spec, plan.checkpoint, plan.conditions
    edits = [edit for condition in conditions for edit in condition.edits]
    clean = Condition(CLEAN, plan.topics[0])
    resolved = {
        "method": list(dict.fromkeys(condition.method for condition in conditions)),
        "topic": [topic.name for topic in plan.topics],
        "layer": [span[0] if len(span) == 1 else f"{span[0]}-{span[-1]}" for span in plan.layers],
        "template": list(dict.fromkeys(e.template for e in edits if e.template and not e.placement)),
        "max_prompts": len(plan.scored_prompts),
        "bos": identity["bos"],
        "dtype": identity["dtype"],
    }
    methods = {edit.method for edit in plan.placed if not is_built_in(edit.method)}
    schedules = {
        edit.schedule for edit in edits if edit.schedule.function and not is_ours(edit.schedule.function)
    }
    return RunInfo(
        command=command,
        settings=as_data(with_traits(spec)) | resolved,
        identity=identity,
        grid=keys.grid_key(spec),
        shard=spec.shard,
        model=ModelInfo(
            name=spec.model_name,
            id=checkpoint.id,
            revision=checkpoint.revision,
            dtype=identity["dtype"],
            layers=checkpoint.layers,
            remote=spec.remote is not None,
            instruct=bool(checkpoint.tokenizer.chat_template),
        ),
        topics=topics,
        prompts=plan.scored_prompts,
        measured_on={task.name: list(map(task.key, task.prompts(clean))) for task in plan.side_effects},
        prompt_tokens=_prompt_tokens(plan),
        ladders=plan.ladders,
        sources={f"the method {m.name}": source_key(m.fit, m.load, *m.functions.values()) for m in methods}
        | {f"the schedule {schedule.name}": source_key(schedule.function) for schedule in schedules},
        skipped=plan.skipped,
        notes=plan.notes,
        planned_rows=plan.rows,
        versions={package: version(package) for package in _PACKAGES},
    )


def _prompt_tokens(plan: Plan) -> dict[str, dict[str, int]]:
    """They are counted on the first prompt. A chat template adds the same to each."""
    found: dict[str, dict[str, int]] = {}
    for c in plan.conditions:
        if c.series == "prompting" and c.goal == "promote" and (placement := c.columns["placement"]):
            prompt = plan.task.prompts(c)[0]
            added = len(plan.encoder.prompt(prompt, c.asks)) - len(plan.encoder.prompt(prompt))
            found.setdefault(c.topic.name, {})[placement] = added
    return found


def fit_infos(plan: Plan, more_evidence: Mapping[Fit, dict[str, Any]]) -> list[FitInfo]:
    fitted = {edit.fits: edit for c in plan.conditions if not c.name for edit in c.edits if edit.fits}
    gates = dict.fromkeys(edit.gate for c in plan.conditions for edit in c.edits if edit.gate)
    return [
        FitInfo(
            method="gate",
            topic=g.topic,
            layer=g.layer,
            component=g.component,
            evidence={"accuracy": g.accuracy},
        )
        for g in gates
    ] + [
        FitInfo(
            method=edit.method.name,
            topic=edit.topic.name,
            layer=layer,
            component=edit.columns["component"],
            from_layer=edit.from_layer,
            positions=edit.positions if edit.method.fits_positions else None,
            artifact=artifact.name if artifact else None,
            feature=fit.feature,
            evidence=fit.evidence | more_evidence.get(fit, {}),
        )
        for edit in fitted.values()
        for (layer, artifact), fit in zip(edit.layers_with_artifacts, edit.fits, strict=True)
    ]
