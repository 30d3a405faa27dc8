from __future__ import annotations

import shlex
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

import interv
from interv.spec.options import SweepOptions
from interv_cli.options import takes

if TYPE_CHECKING:
    from interv.engine.plan import Plan

# With none of these, it was the default sweep.
_NARROWING = {"topic", "intervention", "instruction", "method", "prompts", "max_prompts", "shard"}
_NARROWING |= {"criterion", "classifier", "scorer", "choices"}


@takes(SweepOptions)
def sweep(
    spec: Annotated[Path | None, Argument(metavar="SPEC.toml", help="Settings; flags override them.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the settings and show the grid.")] = False,
    **settings: Any,
) -> None:
    """Run methods over topics, strengths and prompts, and write a report.

    Repeat a flag to make a grid. Repeat the command to resume it, or widen it with the same --out.
    """
    if dry_run:
        _print_plan(interv.plan_sweep(spec, **settings))
        return
    try:
        run = interv.sweep(spec, **settings)
    except KeyboardInterrupt:
        print("\nStopped. Finished batches are saved: repeat the command to continue.", file=sys.stderr)
        raise Exit(130) from None

    from interv_cli.tables import print_run

    print_run(run)
    print(f"\nReport: {run.folder / 'report.html'}")
    if seconds := run.info.ndif_seconds:
        print(f"NDIF ran {len(seconds):,} jobs for this run, in {sum(seconds.values()) / 60:,.1f} minutes.")
    if line := _saving(run):
        print(f"\nTo save the best edit:\n{line}")
    if spec is None and not settings.keys() & _NARROWING:
        print("\nFor the full grid, with the paper's ten topics and all the bundled prompts:")
        print(_full_grid(settings, run))


def _saving(run: Any) -> str | None:
    from interv.report.against_prompt import best_edit

    if not (best := best_edit(run.results)) or not best["success"]:
        return None
    entries = run.results.ranking.topics.filter(series=best["series"]).sort("success")
    words = ["interv", "save", str(run.folder), best["series"], "--out", str(run.folder / "best")]
    if entries["topic"].n_unique() > 1:
        words += ["--topic", entries.filter(goal="promote")["topic"][-1]]
    if entries["goal"].n_unique() > 1:
        words += ["--goal", "promote"]
    return shlex.join(words)


def _full_grid(settings: dict[str, Any], run: Any) -> str:
    from interv.spec.command import command
    from interv.spec.sweep import make_spec
    from interv.topics import PAPER_TOPICS

    wider: dict[str, Any] = {"topic": PAPER_TOPICS, "max_prompts": 210, "out": run.folder}
    return command(make_spec(**settings | wider))


def _print_plan(plan: Plan) -> None:
    from interv.engine.job_estimate import estimated_jobs
    from interv.models.tokens import decode_continuations, phrase_tokens
    from interv.tasks.ladder import RUNGS

    checkpoint = plan.checkpoint
    conditions = [c for c in plan.conditions for _ in range(RUNGS if c.signs else 1)]
    layers = ", ".join("-".join(map(str, dict.fromkeys([span[0], span[-1]]))) for span in plan.layers)
    print(f"Model: {checkpoint.id}, layer {layers} of 0 to {checkpoint.layers - 1}")
    rows = plan.rows
    print(f"Grid: {len(conditions):,} conditions, {len(plan.scored_prompts):,} prompts, {rows:,} rows")
    for method, count in Counter(condition.method for condition in conditions).items():
        print(f"  {method}: {count:,} conditions")
    if ladders := sum(bool(condition.signs) for condition in plan.conditions):
        print(f"A pilot will find the doses of {ladders:,} ladders, with {RUNGS} in each.")
    if plan.spec.remote:
        jobs = estimated_jobs(plan)
        stages = ", ".join(f"{count:,} for {stage}" for stage, count in jobs.items())
        print(f"NDIF: about {sum(jobs.values()):,} jobs ({stages})")
    for topic in plan.topics:
        print(f"Topic: {topic.name}")
        for word in topic.words:
            ids = phrase_tokens(checkpoint, word)
            pieces = decode_continuations(checkpoint, [[token] for token in ids])
            print(
                "  tokens: "
                + " + ".join(f"{piece!r} ({token})" for piece, token in zip(pieces, ids, strict=True))
            )
        rule = (
            topic.criterion
            or topic.classifier
            or ("A/B items" if topic.kind == "choices" else "its function")
        )
        print(f"  forms: {', '.join(topic.forms)}" if topic.forms else f"  scored by: {rule}")
        if topic in plan.inputs.sampled:
            print(f"  pairs: sampled from the model, with and without “{topic.instruction}”")
    for entry in plan.skipped:
        print(f"Left out: {entry.method}: {entry.reason}")
    for note in plan.notes:
        print(note)
