"""Clean and steered text for the user's own prompts."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from interv._util import progress
from interv.data.prompts import Prompt
from interv.errors import InputError
from interv.spec.sweep import make_spec
from interv.workbench.bench import methods_named, open_bench
from interv.workbench.intervention import Intervention, check_writable

STRENGTH = 0.25


def steer(
    prompt: str | Sequence[str],
    intervention: Intervention | str | Path | None = None,
    *,
    save: str | Path | None = None,
    **settings: Any,
) -> pl.DataFrame:
    """Rows as in a run: for each prompt the clean text, then the text under each condition.

    Give a saved `intervention`, or a sweep's settings for one topic, such as
    `steer("Today I", topic="snow", strength=[0.2, 0.4])`. `save` is a folder for a single condition.
    """
    texts = list(dict.fromkeys(text.strip() for text in ([prompt] if isinstance(prompt, str) else prompt)))
    if not texts or not all(texts):
        raise InputError("The prompt is empty. Give some text to continue.")
    if unused := settings.keys() & {"prompts", "max_prompts", "judge", "shard", "out"}:
        raise InputError(f"steer has no use for {min(unused)}. Drop it, or use sweep.")
    if intervention is None:
        settings["method"] = methods_named(settings, "logit-lens")
        spec = make_spec(**settings)
        if not spec.strength and not spec.alpha and spec.method != ["logit-bias"]:
            settings["strength"] = STRENGTH
    bench = open_bench(intervention, settings, [Prompt(text, line) for line, text in enumerate(texts, 1)])
    if save is not None:
        check_writable(Path(save).expanduser())
        if [c.edits for c in bench.plan.conditions if c.method != "clean"] != [True]:
            raise InputError("--save keeps one edit. Give one method, layer, strength and schedule.")

    edits = bench.edits()
    for line in bench.skipped():
        progress.say(f"Not run: {line}")
    if save is not None:
        progress.say(f"Saved in {bench.intervention(edits[0]).save(save)}")
    rows = bench.generate(dict.fromkeys([bench.clean(edits[0]), *edits], texts))
    if bench.saved and bench.saved.topic.detector and not edits[0].topic.detector:
        rows = rows.with_columns(success=pl.lit(None, pl.Boolean))  # only the missing detector could tell
    return rows.sort(pl.col("prompt").cast(pl.Enum(texts)), "condition", "sample").drop("condition")
