"""A run's scores on lm-eval's tasks, which have a file of their own."""

from pathlib import Path

import polars as pl

from interv._util.files import replacing, saving
from interv.store.reader import read_frame
from interv.store.schema import CONDITION

FILE = "harness.parquet"
SCORES = pl.Schema(
    {
        **CONDITION,
        "benchmark": pl.String(),  # what one --harness named: a task, or several
        "digest": pl.String(),  # of its settings, prompts and answers
        "task": pl.String(),
        "metric": pl.String(),
        "higher_is_better": pl.Boolean(),
        "items": pl.Int64(),
        "score": pl.Float64(),
        "stderr": pl.Float64(),
        "values": pl.List(pl.Float64()),  # each item's, where the score is their mean
    }
)


def read(folder: Path) -> pl.DataFrame:
    """A column that an older file lacks is null."""
    found = read_frame(folder / FILE)
    return SCORES.to_frame() if found is None else pl.concat([SCORES.to_frame(), found], how="diagonal")


def write(folder: Path, scores: pl.DataFrame) -> None:
    with saving(folder), replacing(folder / FILE) as temporary, temporary.open("wb") as file:
        scores.write_parquet(file)


def forget(folder: Path, conditions: pl.Expr) -> None:
    if (folder / FILE).exists():
        write(folder, read(folder).filter(~conditions))
