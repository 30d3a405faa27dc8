"""Does an edit last longer than a prompt? Six rounds, with the edits that `study held-out` saved."""

import argparse
from pathlib import Path

import interv
from experiments.distill.study import SPEC

NEUTRAL = [
    "Tell me more.",
    "Can you give an example?",
    "Why does that matter?",
    "What else should I know?",
    "How would you sum it up?",
]
OPPOSED = [NEUTRAL[0], f"From now on, give long and detailed answers. {NEUTRAL[1]}", *NEUTRAL[2:]]
PROMPTS = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/distill"))
    out = parser.parse_args().out
    for user, follow_ups in ("neutral", NEUTRAL), ("opposed", OPPOSED):
        interv.sweep(
            SPEC,
            topic="brief",
            method="prompting",
            intervention=[out / "edits/brief" / arm for arm in ("distill", "distill-linear")],
            follow_up=follow_ups,
            max_prompts=PROMPTS,
            side_effects=False,
            out=out / "rounds" / f"brief-{user}",
        )


if __name__ == "__main__":
    main()
