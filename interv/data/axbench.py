"""AxBench's concepts as topics: metadata.jsonl describes them, and train_data.parquet has their texts."""

import os
from pathlib import Path

import polars as pl

from interv.data.messages import Message, Reply
from interv.data.pair_rows import Ready
from interv.data.tables import read_table
from interv.errors import InputError
from interv.topics import Topic

_FILES = ("metadata.jsonl", "train_data.parquet")


def axbench_folder(given: str | Path) -> tuple[Path, str] | None:
    """The folder in `FOLDER` or `FOLDER:ID`, and the id, if that is what a topic names."""
    folder, _, concept = str(given).rpartition(":")
    path, concept = (folder, concept) if folder and concept.isdecimal() else (str(given), "")
    return (
        (Path(path).expanduser(), concept)
        if os.path.isfile(os.path.expanduser(os.path.join(path, _FILES[0])))
        else None
    )


def read_axbench(folder: Path, only: str) -> list[Topic]:
    """A concept's positive replies are paired with the shared negative ones of its genre, in order."""
    concepts = read_table(folder / _FILES[0], ["concept_id", "concept"])
    texts = read_table(folder / _FILES[1], ["input", "output", "category", "concept_id", "concept_genre"])
    topics = []
    for number, description in concepts.select("concept_id", "concept").rows():
        if only and number != only:
            continue
        positives = texts.filter(category="positive", concept_id=number)
        negatives = texts.filter(
            pl.col("concept_genre").is_in(positives["concept_genre"].implode()), category="negative"
        )
        sides = (
            [
                Reply([Message("user", a), Message("assistant", b)])
                for a, b in rows.select("input", "output").rows()
                if b.strip()
            ]
            for rows in (positives, negatives)
        )
        if not (pairs := Ready(zip(*sides, strict=False))):
            raise InputError(
                f"{folder / _FILES[1]} lacks positive or negative texts for concept {number}. Restore it."
            )
        name = " ".join(description.split())
        topics.append(Topic(name, (), (), pairs, criterion=f"The text contains {name.rstrip('.')}."))
    if not topics:
        raise InputError(
            f"{folder} has no concept {only}. Its ids are {', '.join(concepts['concept_id'][:10])}."
        )
    return topics
