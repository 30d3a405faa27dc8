from __future__ import annotations

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

import interv
from interv_cli import options as o

if TYPE_CHECKING:
    from interv.engine.plan import Plan


def sweep(
    spec: Annotated[Path | None, Argument(metavar="SPEC.toml", help="Settings; flags override them.")] = None,
    model: o.Model = None,
    remote: o.Remote = None,
    method: o.Methods = None,
    topic: Annotated[
        list[str] | None, Option(metavar="T", help="Any word or phrase, or religion, gender or french.")
    ] = None,
    layer: o.Layers = None,
    strength: Annotated[
        list[float] | None, Option(metavar="S", help="The edit's size relative to x. Negative suppresses.")
    ] = None,
    alpha: Annotated[
        list[str] | None, Option(metavar="A", help="The paper's raw α, or METHOD=A for one method.")
    ] = None,
    positions: Annotated[
        list[str] | None, Option(metavar="P", help="Edit the prompt's last token (default), or all.")
    ] = None,
    keep_error: o.KeepError = None,
    schedule: o.Schedules = None,
    prompts: o.Prompts = None,
    max_prompts: Annotated[
        int | None, Option(metavar="N", help="Use the first N. Default: 24 bundled, or your whole file.")
    ] = None,
    pairs: o.Pairs = None,
    template: Annotated[
        str | None, Option(metavar="TEXT", help="What prompting puts first, with {topic} in it.")
    ] = None,
    max_new_tokens: o.MaxNewTokens = None,
    chat: o.Chat = None,
    bos: o.Bos = None,
    sae: o.Saes = None,
    feature: o.Features = None,
    tuned_lens: o.TunedLens = None,
    reft: o.Reft = None,
    vector: o.Vectors = None,
    allow_transfer: o.AllowTransfer = None,
    lens_cutoff: Annotated[
        float | None, Option(metavar="X", help="Drop singular values below X times the largest.")
    ] = None,
    judge: o.Judge = None,
    rubric: Annotated[
        str | None, Option(metavar="R", help="paper (default), or script, which leaves out relevance.")
    ] = None,
    perplexity_model: Annotated[
        str | None, Option(metavar="NAME", help="The reference model for perplexity.")
    ] = None,
    grammar: Annotated[bool | None, Option(help="Also count grammar errors.", show_default=False)] = None,
    device: o.Device = None,
    dtype: o.Dtype = None,
    batch_size: o.BatchSize = None,
    temperature: o.Temperature = None,
    samples: Annotated[int | None, Option(metavar="N", help="Samples for each prompt. Default: 1.")] = None,
    seed: o.Seed = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Run part I of N, counting from 1.")] = None,
    out: Annotated[Path | None, Option(metavar="FOLDER", help="The run's folder. Default: in runs/.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the settings and show the grid.")] = False,
) -> None:
    """Run methods over topics, strengths and prompts, and write a report.

    Repeat a flag to make a grid. Repeat the command to resume it, or widen it with the same --out.
    """
    settings = o.given({name: value for name, value in locals().items() if name not in ("spec", "dry_run")})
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
    if spec is None and not settings.keys() & {"topic", "method", "prompts", "max_prompts", "shard"}:
        print("\nFor the full grid, with the paper's ten topics and all 210 prompts:")
        print(_full_grid(settings, run))


def _full_grid(settings: dict[str, Any], run: Any) -> str:
    from interv.spec.sweep import command, make_spec
    from interv.topics import PAPER_TOPICS

    wider: dict[str, Any] = {"topic": PAPER_TOPICS, "max_prompts": 210, "out": run.folder}
    return command(make_spec(**settings | wider))


def _print_plan(plan: Plan) -> None:
    from interv.models.tokens import decode_continuations, phrase_tokens

    checkpoint, conditions = plan.checkpoint, plan.conditions
    print(f"Model: {checkpoint.id}, layer {', '.join(map(str, plan.layers))} of 0 to {checkpoint.layers - 1}")
    rows = plan.count_rows(conditions)
    print(f"Grid: {len(conditions):,} conditions, {len(plan.prompts):,} prompts, {rows:,} rows")
    for method, count in Counter(condition.method for condition in conditions).items():
        print(f"  {method}: {count:,} conditions")
    for topic in plan.topics:
        print(f"Topic: {topic.name}")
        for word in topic.words:
            ids = phrase_tokens(checkpoint, word)
            pieces = decode_continuations(checkpoint, [[token] for token in ids])
            print(
                "  tokens: "
                + " + ".join(f"{piece!r} ({token})" for piece, token in zip(pieces, ids, strict=True))
            )
        print(f"  forms: {', '.join(topic.forms) or 'none; a detector decides'}")
    for entry in plan.skipped:
        print(f"Left out: {entry['method']}: {entry['reason']}")
    for note in plan.notes:
        print(note)
