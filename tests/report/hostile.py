"""A run in which every piece of text tries to be something else."""

from dataclasses import replace

import polars as pl

from interv.store.info import Skip
from tests.analysis.simulate import Ladder, smooth, stored

MARKUP = '</script><!--<script><img src=x onerror="window.hacked=1"><b>bold</b>'
TOPICS = ("=1+1", "c++ (a|b) [red]", MARKUP, "constructor", "__proto__", 'it\'s "50%" & $x_1\\')


def hostile(folder):
    run = stored(
        [smooth("probe", 0.2, 0.5), Ladder(f"@{MARKUP}", [1], [0])],
        folder,
        model=MARKUP,
        topics=TOPICS,
        prompts=6,
    )
    run.info.command, run.info.notes, run.info.settings = MARKUP, [MARKUP + "\x1b[31m"], {MARKUP: MARKUP}
    run.info.skipped = [Skip(method="sae", topic=MARKUP, reason=MARKUP)]
    rows = run.generations.with_columns(
        prompt="=cmd() " + pl.col("prompt") + MARKUP, text=f"\n-2+3 {MARKUP} |\u2028" + pl.col("text")
    )
    return replace(run, generations=rows)
