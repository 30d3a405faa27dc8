"""Writing a run folder. One process holds it at a time, and every file appears whole or not at all.

A finished batch becomes a file in parts/. `merge` folds those into generations.parquet, and only
then deletes them, so each row is always somewhere.
"""

import contextlib
import itertools
import json
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import polars as pl

from interv._util.files import PARTIAL, replacing, saving
from interv.errors import InputError
from interv.store import harness, reader
from interv.store.info import RunInfo
from interv.store.reader import INFO, JUDGED, MEAN_DIRECTIONS, MEASURING, PARTS, ROWS, SIDE_EFFECTS, VERDICTS
from interv.store.schema import SCORED_TEXT, SCORES, VERDICT, Stored

LOCK = ".lock"
JOBS = "jobs"
REPLACED = "replaced"
_OUR_NAMES = (
    SIDE_EFFECTS,
    harness.FILE,
    MEASURING,
    ROWS,
    MEAN_DIRECTIONS,
    PARTS,
    VERDICTS,
    JUDGED,
    REPLACED,
    "summary.csv",
    "report.html",
)


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.earlier = reader.read_info(folder) if (folder / INFO).exists() else None  # as it was found
        if self.earlier:
            self.info: RunInfo = self.earlier

    @property
    def has_rows(self) -> bool:
        return (self.folder / ROWS).exists() or any(self.folder.glob(f"{PARTS}/*.parquet"))

    def read(self) -> Stored:
        return reader.read_folder(self.folder)

    def record(self, info: RunInfo | None = None, **changes: Any) -> None:
        info = (info or self.info).model_copy(update=changes)
        with self._writing(self.folder / INFO) as temporary:
            temporary.write_text(info.model_dump_json(indent=2), encoding="utf-8")
        self.info = info

    def add_batch(self, rows: pl.DataFrame, directions: pl.DataFrame) -> None:
        """One file holds both, so that they can't get out of step. Directions have no prompt."""
        self._write(pl.concat([rows, directions], how="diagonal"), self.folder / PARTS / _new_name())

    def add_scores(self, judge: str, scores: pl.DataFrame) -> None:
        self._write(scores.select(*SCORES).cast(SCORES), self.folder / JUDGED / judge / _new_name())

    def add_verdicts(self, verdicts: pl.DataFrame) -> None:
        self._write(verdicts.select(*SCORED_TEXT, *VERDICT), self.folder / VERDICTS / _new_name())

    def add_measured(self, measured: pl.DataFrame) -> None:
        self._write(measured, self.folder / MEASURING / _new_name())

    def merge(self) -> None:
        generations, directions, parts = reader.read_rows(self.folder, self.info)
        self._write_whole(reader.with_scores(self.folder, generations, self.info), directions, parts)
        measured, files = reader.read_measured(self.folder, self.info)
        if files:
            self._write(measured, self.folder / SIDE_EFFECTS)
            parts += files
        if self.info.judge:
            scores, files = reader.read_scores(self.folder, self.info.judge.id)
            if len(files) > 1:
                self.add_scores(self.info.judge.id, scores)
                parts += files
        if charges := list(self.folder.glob(f"{JOBS}/*.seconds")):
            seconds = {path.stem: float(path.read_text()) for path in charges}
            self.record(ndif_seconds=self.info.ndif_seconds | seconds)
            parts += charges
        for part in parts:
            part.unlink()
        for name in (PARTS, VERDICTS, MEASURING, JOBS):
            with contextlib.suppress(OSError):
                (self.folder / name).rmdir()

    def set_aside(self, rows: pl.Expr, conditions: pl.Expr) -> Path:
        """Take these out of the run. They stay, beside the clean rows, as a run of their own in replaced/."""
        self.merge()
        old, clean = self.read(), pl.col("method") == "clean"
        place = next(p for n in itertools.count(1) if not (p := self.folder / REPLACED / str(n)).exists())
        kept, taken = Store(place), old.generations.filter(rows | clean)
        kept._write_whole(taken, old.directions.filter(conditions), [])
        kept.record(old.info, planned_rows=len(taken), shard=None, finished=None)
        if len(old.measured):
            kept._write(old.measured.filter(conditions | clean), place / SIDE_EFFECTS)
            self._write(
                reader.read_measured(self.folder, self.info)[0].filter(~conditions),
                self.folder / SIDE_EFFECTS,
            )
        harness.forget(self.folder, conditions)
        left = old.generations.filter(~rows)
        self._write_whole(left, old.directions.filter(~conditions), [])
        self.record(planned_rows=self.info.planned_rows - len(old.generations) + len(left), finished=None)
        return place

    def forget_verdicts(self, topics: list[str]) -> None:
        """So that these topics' texts are scored again."""
        if topics:
            self.merge()
            old, kept = self.read(), ~pl.col("topic").is_in(topics)
            self._write(
                old.generations.with_columns(pl.when(kept).then(name) for name in VERDICT), self.folder / ROWS
            )

    def _write_whole(self, generations: pl.DataFrame, directions: pl.DataFrame, parts: list[Path]) -> None:
        # The names tell a reader which parts are already in these means, if we die before deleting them.
        names = json.dumps([part.name for part in parts])
        self._write(directions, self.folder / MEAN_DIRECTIONS, {"parts": names})
        self._write(generations, self.folder / ROWS)

    def _write(self, frame: pl.DataFrame, path: Path, metadata: dict[str, str] | None = None) -> None:
        with self._writing(path) as temporary, temporary.open("wb") as file:
            frame.write_parquet(file, metadata=metadata)

    @contextlib.contextmanager
    def _writing(self, path: Path) -> Iterator[Path]:
        with saving(self.folder):
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as temporary:
                yield temporary


@contextlib.contextmanager
def open_store(folder: Path) -> Iterator[Store]:
    """Hold a run folder. If bad input stops a run before it has any rows, nothing is left behind."""
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    lock = filelock.FileLock(folder / LOCK, timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(
            f"Another process is writing to {folder}. Wait for it, or use another --out."
        ) from None
    except OSError as error:
        raise InputError(f"Can't write to {folder}: {error.strerror}. Choose another --out.") from None

    store = None
    try:
        taken = [name for name in _OUR_NAMES if (folder / name).exists()]
        if taken and not (folder / INFO).exists():
            raise InputError(f"{folder} holds {taken[0]} but isn't a run. Choose another --out.")
        store = Store(folder)
        for pattern in (
            f".*{PARTIAL}",
            *(f"{name}/.*{PARTIAL}" for name in (PARTS, VERDICTS, MEASURING)),
            f"{JUDGED}/*/.*{PARTIAL}",
        ):
            for leftover in folder.glob(pattern):
                leftover.unlink()
        yield store
    except InputError:
        if store and not store.has_rows:
            (folder / INFO).unlink(missing_ok=True)
            if created:
                shutil.rmtree(folder / JOBS, ignore_errors=True)
        raise
    finally:
        if not (folder / INFO).exists():
            (folder / LOCK).unlink(missing_ok=True)
            for path in [folder / JOBS, *created]:
                with contextlib.suppress(OSError):
                    path.rmdir()
        lock.release()


def _new_name() -> str:
    return f"{uuid.uuid4().hex}.parquet"
