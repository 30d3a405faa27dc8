"""About how many jobs a sweep will take on NDIF, from its plan alone."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from interv.backends.ndif.limits import JOB_TOKENS
from interv.interventions.condition import Condition
from interv.spec.judge import ENDPOINT
from interv.tasks import ladder

if TYPE_CHECKING:
    from interv.engine.plan import Plan
    from interv.tasks.base import Task

RUBRIC_TOKENS = 120  # with a chat template around it
_TRIED = len(ladder.lattice(*ladder.STRENGTHS)[:: ladder.TRIED_EVERY])


def estimated_jobs(plan: Plan) -> dict[str, int]:
    """The jobs of each stage that has any, for a new folder and an empty cache."""
    conditions, spec = plan.conditions, plan.spec
    edits = [edit for condition in conditions for edit in condition.edits]
    ladders = [condition for condition in conditions if condition.signs]
    generated, measured = (
        _tokens(plan.task, conditions),
        sum(_tokens(t, conditions) for t in plan.side_effects),
    )
    piloted = sum(len(c.signs) * _TRIED * _tokens_of(plan.task.pilot(), c) for c in ladders)
    stages = {
        "the proof": 1,
        "sampling pairs": len(plan.inputs.sampled),
        "readings": int(any(edit.method.needs or edit.artifacts for edit in edits)),
        "calibration": int(any(e.method.has_strength and (e.signs or e.strength) for e in edits)),
        "the pilot": math.ceil(piloted / JOB_TOKENS),
        "generation": math.ceil((generated + measured) / JOB_TOKENS),
    }
    judge = spec.judge or "ndif:"
    hosted = (
        judge not in ("none", "builtin") and not judge.startswith("local:") and not ENDPOINT.fullmatch(judge)
    )
    if hosted and plan.task.judged:
        read = 2 * generated + RUBRIC_TOKENS * plan.rows  # for a rating, and for perplexity
        stages["judging"] = 1 + math.ceil(read / JOB_TOKENS)  # the first checks the judge
    return {stage: count for stage, count in stages.items() if count}


def _tokens(task: Task, conditions: list[Condition]) -> int:
    return sum(_tokens_of(task, c) * (ladder.RUNGS if c.signs else 1) for c in conditions)


def _tokens_of(task: Task, condition: Condition) -> int:
    """The positions of one dose's rows, judged by its first few prompts."""
    prompts = task.prompts(condition)
    lengths = [len(task.encoder.prompt(prompt, condition.asks)) + task.steps for prompt in prompts[:8]]
    return sum(lengths) * len(prompts) * task.samples * task.copies // max(len(lengths), 1)
