"""Clean and steered text for the user's own prompts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Unpack

import polars as pl

from interv._util import progress
from interv.engine.options import SteerOptions, documented
from interv.engine.session import Engine
from interv.errors import InputError
from interv.store.schema import VERDICT
from interv.workbench.bench import open_bench
from interv.workbench.intervention import Intervention, check_replaceable
from interv.workbench.saving import as_intervention, subject

STRENGTH = 0.25

Conversation = Sequence[Mapping[str, str]]


@documented
def steer(
    session: Engine,
    prompt: str | Conversation | Sequence[str | Conversation],
    intervention: Intervention | str | Path | None = None,
    *,
    save: str | Path | None = None,
    force: bool = False,
    **settings: Unpack[SteerOptions],
) -> pl.DataFrame:
    """Rows as in a run: for each prompt the clean text, then the text under each condition.

    Give a saved `intervention`, or a sweep's settings for one topic, such as
    `steer("Today I", topic="snow", strength=[0.2, 0.4])`. `save` is a folder for a single condition, in
    which only `force` replaces another one. The default is the logit lens at strength 0.25.
    """
    single = isinstance(prompt, str) or all(isinstance(turn, Mapping) and "role" in turn for turn in prompt)
    prompts = [prompt] if single else list(prompt)
    if not all(each.strip() if isinstance(each, str) else each for each in prompts):
        raise InputError("The prompt is empty. Give some text to continue.")
    if unused := settings.keys() & {"prompts", "max_prompts", "judge", "shard", "out"}:
        raise InputError(f"steer has no use for {min(unused)}. Drop it, or use sweep.")
    given = {**settings, "prompts": prompts, "max_prompts": len(prompts)}
    bench = open_bench(
        session,
        intervention,
        given,
        "logit-lens",
        [-STRENGTH if settings.get("goal") == "suppress" else STRENGTH],
    )
    if save is not None:
        if [c.traced and not c.signs for c in bench.planned] != [True]:
            raise InputError("--save keeps one edit. Give one method, layer, strength and schedule.")
        [edit] = bench.planned
        dose = "alpha" if edit.strength is None else "strength"
        fields = {
            name: edit.columns[name] for name in ("method", dose, "schedule", "positions", "keep_error")
        }
        fields |= {"layers": list(edit.placement.layers if edit.placement else ()), "held_out": None}
        check_replaceable(Path(save).expanduser(), subject(bench) | fields, force)
    if bench.saved and not (bench.saved.held_out and bench.saved.held_out.beats_clean):
        progress.say(
            "This intervention wasn't confirmed: nothing shows that it beats the clean model beyond noise on "
            "held-out prompts. `interv tune` searches for one that does."
        )

    edits = bench.edits()
    for line in bench.skipped():
        progress.say(f"Not run: {line}")
    if save is not None:
        progress.say(f"Saved in {as_intervention(bench, edits[0]).save(save, force=True)}")
    rows = bench.generate([(c, each) for each in bench.plan.prompts for c in (bench.clean(edits[0]), *edits)])
    if bench.saved and bench.saved.topic.detector and not (edits[0].topic.detector or edits[0].topic.scorer):
        # Only it could tell.
        return rows.with_columns(pl.lit(None, kind).alias(name) for name, kind in VERDICT.items())
    return rows
