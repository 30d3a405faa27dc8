"""Does a distilled edit beat the best prompt? This makes the runs, and `figures` reads them.

Each stage resumes. The traits folder holds optimistic.json and dramatic.json from assistant-axis.
"""

import argparse
from pathlib import Path

import interv

SPEC, QUESTIONS = (Path(__file__).with_name(name) for name in ("study.toml", "questions.tsv"))
LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
# The methods' settings were tried only on the first group.
GROUPS = {
    "tuning": ["numbered-list", "ends-with-question", "optimistic"],
    "held-out": ["brief", "pirate", "dramatic"],
}
TRAITS, ARMS = ("optimistic", "dramatic"), ("distill", "distill-linear", "prompting")


def sweep(group: str, traits: Path, out: Path) -> interv.Run:
    topics = [str(traits / f"{name}.json") if name in TRAITS else name for name in GROUPS[group]]
    interv.sweep(SPEC, topic=topics, out=out / group)
    return interv.sweep(SPEC, topic=topics, method="distill", with_prompt=True, out=out / group)


def accuracy(run: interv.Run, out: Path) -> None:
    """A hundred questions would be too slow at every dose, so only the chosen ones answer them."""
    for name in run.info.topics:
        saved = [run.intervention(arm, name).save(out / "edits" / name / arm, force=True) for arm in ARMS]
        interv.sweep(
            intervention=saved,
            questions=QUESTIONS,
            max_prompts=1,
            max_new_tokens=40,
            dtype="bfloat16",
            judge="none",
            out=out / "accuracy" / name,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=[*GROUPS, "large"])
    parser.add_argument("--traits", type=Path, default=Path("traits"))
    parser.add_argument("--out", type=Path, default=Path("runs/distill"))
    args = parser.parse_args()
    if args.stage == "large":
        less = {"topic": ["brief", "pirate"], "method": ["distill", "prompting"], "side_effects": False}
        interv.sweep(SPEC, model=LARGE, **less, out=args.out / "large")
        return
    run = sweep(args.stage, args.traits, args.out)
    if args.stage == "held-out":
        accuracy(run, args.out)


if __name__ == "__main__":
    main()
