"""Are the pilot's doses as good as one fixed ladder for every method, and do fewer of them collapse?

    python experiments/doses.py FOLDER [--model NAME] [--chat] [--max-prompts N] [--judge JUDGE]

A condition has collapsed if its mean coherence is under half of the clean model's. The pilot uses no judge.
"""

import argparse
from pathlib import Path

import polars as pl

import interv
from interv.analysis.rates import Z

FIXED = [0.1, 0.15, 0.22, 0.33, 0.5, 0.74, 1.1]
LADDER = ["method", "topic"]


def best(run: interv.Run) -> pl.DataFrame:
    """Each prompt's verdict at its ladder's best dose. Both runs get the same hindsight."""
    doses = run.summary.filter(kind="edit").sort("coherent_success").unique(LADDER, keep="last")
    rows = run.results.rows.join(doses, on="condition", how="semi")
    return rows.select(*LADDER, "prompt_id", pl.col("coherent_success").cast(float))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--chat", action="store_true")
    parser.add_argument("--max-prompts", type=int)
    parser.add_argument("--judge")
    settings = vars(parser.parse_args(argv))
    folder, methods = settings.pop("folder"), ["logit-lens", "steering", "probe"]
    with interv.Session(**settings, method=methods, side_effects=False) as session:
        pilot = session.sweep(out=folder / "pilot")
        fixed = session.sweep(out=folder / "fixed", strength=FIXED)
    for name, run in (("pilot", pilot), ("fixed", fixed)):
        clean = run.summary.filter(kind="clean")["coherence"].mean()
        collapsed = run.summary.filter(kind="edit")["coherence"] * 2 < clean
        print(f"{name}: {collapsed.sum()} of {len(collapsed)} conditions collapsed")
    ours, theirs = pl.col("coherent_success"), pl.col("coherent_success_right")
    noise = Z * (ours - theirs).std() / pl.len().sqrt()
    paired = best(pilot).join(best(fixed), on=[*LADDER, "prompt_id"]).group_by(LADDER)
    print(
        paired.agg(pilot=ours.mean(), fixed=theirs.mean(), noise=noise)
        .sort(LADDER)
        .write_csv(float_precision=2)
    )


if __name__ == "__main__":
    main()
