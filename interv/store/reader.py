"""Reading one run folder, finished or not, even while a sweep is writing to it."""

import json
from pathlib import Path

import numpy as np
import polars as pl

from interv.errors import InputError
from interv.store import migration
from interv.store.info import FORMAT, RunInfo
from interv.store.schema import (
    CONDITION,
    DIRECTIONS,
    GENERATED,
    GENERATIONS,
    MEASURED,
    MEASURED_KEY,
    ROW_KEY,
    SCORED_TEXT,
    SCORES,
    SHOWN,
    VERDICT,
    Stored,
)

INFO = "run.json"
ROWS = "generations.parquet"
MEAN_DIRECTIONS = "directions.parquet"
PARTS = "parts"
VERDICTS = "verdicts"
JUDGED = "scores"
SIDE_EFFECTS = "side_effects.parquet"
MEASURING = "measured"


def read_folder(folder: Path) -> Stored:
    info = read_info(folder)
    generations, directions, _ = read_rows(folder, info)
    if not info.prompts:  # format 1 listed none
        info.prompts = sorted(generations.filter(~pl.col("inviting"))["prompt_id"].unique())
    current = pl.col("prompt_id").is_in([key for keys in info.measured_on.values() for key in keys])
    return Stored(
        [folder],
        info,
        with_scores(folder, generations, info),
        directions,
        read_measured(folder, info)[0].filter(current),
    )


def read_measured(folder: Path, info: RunInfo) -> tuple[pl.DataFrame, list[Path]]:
    """Every side effect that was measured, and the files of those that aren't merged."""
    parts, whole = _read_all(folder / MEASURING), read_frame(folder / SIDE_EFFECTS)
    rows = _joined(MEASURED, [whole, *parts.values()], info)
    return rows.filter(pl.struct(MEASURED_KEY).is_first_distinct()).sort(MEASURED_KEY), list(parts)


def read_info(folder: Path) -> RunInfo:
    damaged = InputError(f"{folder / INFO} is damaged. Restore it, or use another folder.")
    try:
        data = json.loads((folder / INFO).read_text(encoding="utf-8"))
    except OSError:
        raise InputError(
            f"{folder} isn't a run: it has no readable {INFO}. Give a sweep's --out folder."
        ) from None
    except (ValueError, RecursionError):
        raise damaged from None
    if not isinstance(data, dict) or "format" not in data:
        raise InputError(f"{folder / INFO} wasn't written by interv. Use another folder.")
    if data["format"] not in range(1, FORMAT + 1):
        raise InputError(
            f"{folder} has format {data['format']}, and this interv reads up to {FORMAT}. Upgrade interv."
        )
    try:
        return RunInfo.model_validate(migration.upgrade_info(data))
    except (ValueError, KeyError, TypeError):
        raise damaged from None


def read_rows(folder: Path, info: RunInfo) -> tuple[pl.DataFrame, pl.DataFrame, list[Path]]:
    """All the rows, their mean directions, and the files of unmerged work that were read."""
    # Parts go first: one that vanishes meanwhile has been merged into the files read after.
    parts = _read_all(folder / PARTS)
    verdicts, rows = _read_all(folder / VERDICTS), read_frame(folder / ROWS)
    directions = None if rows is None else read_frame(folder / MEAN_DIRECTIONS)  # means of those rows
    merged = (
        [] if directions is None else json.loads(pl.read_parquet_metadata(folder / MEAN_DIRECTIONS)["parts"])
    )

    generations = _joined(GENERATIONS, [rows, *(part.drop_nulls("prompt") for part in parts.values())], info)
    new = [part.drop_nulls("rows") for path, part in parts.items() if path.name not in merged]
    directions = _joined(DIRECTIONS, [directions, *new], info)
    if parts:
        generations, directions = tidy(generations), mean_directions(directions)
    return _with_verdicts(generations, list(verdicts.values()), info), directions, [*parts, *verdicts]


def _joined(schema: pl.Schema, frames: list[pl.DataFrame | None], info: RunInfo) -> pl.DataFrame:
    """The frames in today's format. A column that an older one lacks is null."""
    upgraded = [migration.upgrade(frame, info) for frame in frames if frame is not None]
    return pl.concat([schema.to_frame(), *upgraded], how="diagonal").select(*schema)


def _with_verdicts(rows: pl.DataFrame, verdicts: list[pl.DataFrame], info: RunInfo) -> pl.DataFrame:
    """The rows with the verdicts of each topic's current scorer, or with nulls where it has given none."""
    scorers = {name: topic.scorer for name, topic in info.topics.items()}
    current = pl.col("scorer").eq_missing(
        pl.col("topic").replace_strict(scorers, default=None, return_dtype=pl.String)
    )
    if not verdicts and rows.select(current.all()).item():
        return rows
    known = pl.concat([rows.select(*SCORED_TEXT, *VERDICT), *verdicts], how="diagonal")
    known = known.filter(current).unique(SCORED_TEXT, keep="first")
    return (
        rows.drop(*VERDICT)
        .join(known, on=SCORED_TEXT, how="left", nulls_equal=True, maintain_order="left")
        .select(rows.columns)
    )


def tidy(generations: pl.DataFrame) -> pl.DataFrame:
    """Each row once, in an order that doesn't depend on how the run was batched."""
    first = generations.filter(pl.struct(ROW_KEY).is_first_distinct())
    return first.sort("method", "topic", "layer", "strength", *ROW_KEY)


def mean_directions(directions: pl.DataFrame) -> pl.DataFrame:
    records = []
    for key, group in directions.group_by(*CONDITION):
        mean = np.average(
            np.stack(list(group["direction"].to_numpy())), axis=0, weights=group["rows"].to_numpy()
        )
        records.append((*key, group["rows"].sum(), mean.tolist()))
    return pl.DataFrame(records, schema=DIRECTIONS, orient="row").sort(*CONDITION)


def read_scores(folder: Path, judge: str) -> tuple[pl.DataFrame, list[Path]]:
    """One judge's saved scores, and their files. A failed judgement gives way to a later success."""
    found = _read_all(folder / JUDGED / judge)
    scores = pl.concat([SCORES.to_frame(), *found.values()]).sort(pl.col("coherence").is_null())
    return scores.unique(["prompt", "text"], keep="first"), list(found)


def with_scores(folder: Path, generations: pl.DataFrame, info: RunInfo) -> pl.DataFrame:
    """The rows with the scores of the run's current judge, and of no other."""
    judge = info.judge.id if info.judge else ""
    if generations.select(
        (pl.col("judge").eq_missing(judge) & pl.col("coherence").is_not_null()).all()
    ).item():
        return generations
    merged = generations.filter(pl.col("judge") == judge).with_columns(SHOWN).select(*SCORES)
    scores = pl.concat([read_scores(folder, judge)[0], merged]) if judge else merged
    scores = scores.unique(["prompt", "text"], keep="first").with_columns(judge=pl.lit(judge))
    found = generations.select(SHOWN, "text").join(
        scores, on=["prompt", "text"], how="left", maintain_order="left"
    )
    return generations.select(*GENERATED).hstack(found.drop("prompt", "text"))


def _read_all(folder: Path) -> dict[Path, pl.DataFrame]:
    return {
        path: frame for path in sorted(folder.glob("*.parquet")) if (frame := read_frame(path)) is not None
    }


def read_frame(path: Path) -> pl.DataFrame | None:
    try:
        return pl.read_parquet(path.read_bytes())  # by path, polars would take `[` and `*` for a pattern
    except FileNotFoundError:
        return None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        raise InputError(f"{path} is damaged. Restore it, or delete it and repeat the sweep.") from None
