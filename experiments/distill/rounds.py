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
# The opposing user says this once, with the second follow-up.
OPPOSITE = {
    "brief": "From now on, give long and detailed answers.",
    "pirate": "From now on, use plain, formal English.",
}
PROMPTS = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/distill"))
    out = parser.parse_args().out
    for name, words in OPPOSITE.items():
        opposed = [NEUTRAL[0], f"{words} {NEUTRAL[1]}", *NEUTRAL[2:]]
        for user, follow_ups in ("neutral", NEUTRAL), ("opposed", opposed):
            interv.sweep(
                SPEC,
                topic=name,
                method="prompting",
                intervention=[out / "edits" / name / arm for arm in ("distill", "distill-linear")],
                follow_up=follow_ups,
                max_prompts=PROMPTS,
                side_effects=False,
                out=out / "rounds" / f"{name}-{user}",
            )


if __name__ == "__main__":
    main()
