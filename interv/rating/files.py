"""`interv score`: judging the texts of any table, or of a stored run."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, Unpack

import polars as pl

from interv import judges
from interv._util import cache, progress
from interv._util.files import FORCE
from interv._util.process import quiet_libraries
from interv._util.settings_file import validate
from interv.errors import InputError
from interv.judges.judge import PAIR, Judge
from interv.metrics.repetition import distinct_bigrams
from interv.pipeline import judge_again
from interv.rating.agreement import agreement, read_ratings, require_spread
from interv.rating.sheets import sheet_ratings
from interv.rating.sources import read_texts, require_writable, write
from interv.run import load
from interv.spec.judge import JudgeSettings
from interv.spec.options import JudgeOptions, documented
from interv.store import reader
from interv.store.info import JudgeInfo
from interv.store.schema import SHOWN
from interv.store.shards import run_folders
from interv.store.writer import JOBS, open_store

ADDED = ["coherence", "perplexity", "grammar_errors", "distinct_bigrams", "judge", "human_rating"]


@dataclass(frozen=True)
class Scored:
    rows: pl.DataFrame  # the source's, in its order, with the scores
    judge: dict[str, Any]  # as in run.json
    agreement: pl.DataFrame  # of coherence with human ratings and with grammar errors, where there are any


@documented
@quiet_libraries()
def score(
    source: str | Path,
    out: str | Path | None = None,
    *,
    ratings: str | None = None,
    rated: str | Path | Sequence[str | Path] = (),
    device: str | None = None,
    force: bool = False,
    **settings: Unpack[JudgeOptions],
) -> Scored:
    """Judge a table's `text` column, given its `prompt` column if it has one, or judge a run folder again.

    `out` is a Parquet file for the rows. Human ratings are in the column `ratings`, or on the sheets
    `rated`, from `blind_sample`. Only `force` replaces a file other than this source's scores by this judge.
    """
    source, path = Path(source).expanduser(), None if out is None else Path(out).expanduser()
    sheets = [Path(sheet).expanduser() for sheet in ([rated] if isinstance(rated, str | Path) else rated)]
    chosen = validate(JudgeSettings, {name: value for name, value in settings.items() if value is not None})
    if chosen.judge == "none":
        raise InputError("There is nothing to do with --judge none. Name a judge, or leave it out.")
    if ratings and (sheets or source.is_dir()):
        raise InputError("--ratings names a column of a file. For a run or for sheets, give only --rated.")
    column = [" ".join(ratings.lower().split())] if ratings else []
    rows = read_texts(source, column)
    human = None
    if column or sheets:
        human = read_ratings(rows, column[0], source) if column else sheet_ratings(sheets, rows)
        require_spread(human, f"the column {ratings!r}" if column else "--rated")
    subject = cache.digest(source.resolve(), chosen.model_dump())
    if path:
        _check_out(path, source, None if force else subject)

    if source.is_dir():
        rows, info = _judge_runs(source, chosen, device, only_comparing=bool(sheets))
    else:
        rows, info = _judge_table(rows, source, chosen, device)
    if human is not None:
        rows = rows.with_columns(human_rating=human)
    if path:
        content = BytesIO()
        rows.write_parquet(content, metadata={"judge": info.model_dump_json(), "subject": subject})
        write(path, content.getvalue())
    # A run repeats each clean text for every topic, and a sheet has each text once.
    compared = rows.unique(PAIR) if sheets or source.is_dir() else rows
    return Scored(rows, info.model_dump(), agreement(compared))


def _check_out(out: Path, source: Path, subject: str | None) -> None:
    if out.suffix.lower() != ".parquet":
        raise InputError(f"Scores are written as Parquet, and {out} doesn't end in .parquet. Rename it.")
    of_a_run = out.name in (reader.ROWS, reader.MEAN_DIRECTIONS) and out.with_name(reader.INFO).exists()
    if of_a_run or out.resolve() == source.resolve():
        raise InputError(f"Writing to {out} would replace the texts or a run's own file. Use another --out.")
    require_writable(out)
    if subject and out.exists():
        with suppress(OSError, pl.exceptions.PolarsError), out.open("rb") as file:
            if pl.read_parquet_metadata(file).get("subject") == subject:
                return
        raise InputError(f"{out} exists, and isn't this judge's scores of {source}. {FORCE}")


def _judge_runs(
    source: Path, settings: JudgeSettings, device: str | None, only_comparing: bool
) -> tuple[pl.DataFrame, JudgeInfo]:
    """A run, or each of its shards."""
    opened: dict[Path | None, Judge] = {}
    for folder in run_folders([source]):
        info = reader.read_info(folder)
        if info.identity.get("choices"):
            raise InputError(f"{folder} scored A/B items, and has no texts to judge.")
        if info.judge and only_comparing and not settings.model_fields_set:
            continue
        # The recorded judge isn't reused unasked: someone else's run could name a server to send a key to.
        if info.judge and info.judge.setting != "builtin" and settings.judge is None:
            raise InputError(
                f"{folder} was judged by {info.judge.setting!r}. Give that as --judge to keep it, "
                "or another --judge to change it."
            )
        if info.judge and settings.judge is None:
            settings = settings.model_copy(update={"judge": "builtin"})
        with open_store(folder) as store:
            jobs = folder / JOBS if info.model.remote or str(settings.judge).startswith("ndif:") else None
            judge = opened.get(jobs) or judges.open_judge(
                settings, remote=info.model.remote, device=device, jobs=jobs
            )
            assert judge
            judge_again(store, opened.setdefault(jobs, judge), settings)
    run = load(source)
    if not (source / reader.INFO).exists():
        run.save()
    assert run.info.judge
    return run.generations.with_columns(SHOWN), run.info.judge


def _judge_table(
    table: pl.DataFrame, source: Path, settings: JudgeSettings, device: str | None
) -> tuple[pl.DataFrame, JudgeInfo]:
    if settings.rubric == "paper" and not table["prompt"].str.strip_chars().ne("").any():
        progress.say(f"{source} has nothing in a `prompt` column, so relevance to a prompt isn't judged.")
    judge = judges.open_judge(settings, device=device)
    assert judge
    bigrams = pl.Series([distinct_bigrams(text) for text in table["text"]], dtype=pl.Float64)
    return judge.with_scores(_carried(table, source)).with_columns(distinct_bigrams=bigrams), judge.info


def _carried(table: pl.DataFrame, source: Path) -> pl.DataFrame:
    """The table's columns with their types back. One that a score would replace becomes input_NAME."""
    typed = {}
    if source.suffix.lower() == ".parquet":
        typed = {
            " ".join(column.name.lower().split()): column for column in pl.read_parquet(source, glob=False)
        }
    columns: dict[str, pl.Series] = {}
    for column in table:
        name = column.name
        if name not in (*PAIR, "line"):
            column = typed[name] if name in typed else _numbers(column)
        while name in ADDED or name in columns:
            name = f"input_{name}"
        columns[name] = column
    return pl.DataFrame(columns)


def _numbers(cells: pl.Series) -> pl.Series:
    """As numbers, unless that would lose something, as it would from the id 007."""
    filled = cells.replace("", None)
    whole = r"^-?(0|[1-9][0-9]{0,14})"
    for pattern, kind in [(rf"{whole}$", pl.Int64), (rf"{whole}(\.[0-9]+)?$", pl.Float64)]:
        if filled.count() and filled.str.contains(pattern).all():
            return filled.cast(kind)
    return cells
