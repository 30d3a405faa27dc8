"""Contrastive pairs, from which steering vectors and probes are fitted."""

import re
import zlib
from collections.abc import Iterable, Sequence
from itertools import cycle
from pathlib import Path

from interv.data import BUNDLED, bundled_lines
from interv.data.tables import TABLE_SUFFIXES, read_table, trim
from interv.errors import InputError, Unavailable
from interv.metrics.plurals import with_plural
from interv.metrics.success import pattern
from interv.topics import CONCEPTS, PAPER_TOPICS, Topic

Pair = tuple[str, str]  # with the topic, and without it

MIN_PAIRS = 5
_BUNDLED_PAIRS = 100
_COLUMNS = ("pos_prompt", "neg_prompt")
_ALIASES = {alias: name for name in _COLUMNS for alias in (name, name[:3])} | {
    "positive": "pos_prompt",
    "negative": "neg_prompt",
}


def pairs_for(
    topics: Sequence[Topic], source: Path | Sequence[Pair] | dict[str, Sequence[Pair]] | None = None
) -> dict[str, list[Pair]]:
    """Each topic's (positive, negative) pairs: its concept's own, else those at `path`, else bundled ones.

    Pass all of a sweep's topics at once: only then can one file meant for one topic be refused for two.
    """
    path = Path(source) if isinstance(source, str | Path) else None
    if path is not None and not path.exists():
        raise InputError(f"{path} doesn't exist. Give --pairs a file or a folder of TOPIC_pairs.csv files.")
    sharing = list(dict.fromkeys(topic.name for topic in topics if topic.pairs is None))
    found = {}
    for topic in topics:
        if isinstance(topic.pairs, Path):
            found[topic.name] = _read(topic.pairs, topic, [topic.name])
        elif topic.pairs is not None:
            rows = [(f"pair {number}", *pair) for number, pair in enumerate(topic.pairs, 1)]
            found[topic.name] = _checked(rows, f"The concept {topic.name!r}", topic)
        elif path is not None:
            found[topic.name] = _read(path, topic, sharing)
        elif source is not None:
            given = source[topic.name] if isinstance(source, dict) else source
            found[topic.name] = _checked([(f"pair {n}", *p) for n, p in enumerate(given, 1)], "pairs", topic)
        else:
            found[topic.name] = _bundled(topic)
    return found


def has_pairs(topic: Topic, path: Path | None) -> bool:
    """False for a concept with only a detector, which gives nothing to build sentences from."""
    return bool(path or topic.pairs is not None or topic.words or topic.forms or topic.name in CONCEPTS)


def _read(path: Path, topic: Topic, sharing: Sequence[str]) -> list[Pair]:
    if path.is_dir():
        path, sharing = _file_in(path, topic), [topic.name]
    table = read_table(path, _COLUMNS, _ALIASES)
    rows = list(table.iter_rows(named=True))
    if "topic" in table.columns:
        if blank := next((row for row in rows if not row["topic"].strip()), None):
            raise InputError(f"{path}, line {blank['line']}, has no topic. Name one on every row.")
        rows = [row for row in rows if _key(row["topic"]) == _key(topic.name)]
    elif len(sharing) > 1:
        raise InputError(
            f"{path} has no 'topic' column, so it can't serve {len(sharing)} topics ({', '.join(sharing)}). "
            "Add that column, or give a folder with a TOPIC_pairs.csv for each."
        )
    pairs = _checked(
        [(f"line {r['line']}", r["pos_prompt"], r["neg_prompt"]) for r in rows], str(path), topic
    )
    if "topic" not in table.columns and topic.pairs is None:
        _refuse_another_topics_file(path, topic, pairs)
    return pairs


def _key(name: str) -> str:
    return " ".join(re.split(r"[\s_-]+", name.casefold())).strip()


def _subject(file: Path) -> str:
    return _key(file.stem).removesuffix(" pairs")


def _file_in(folder: Path, topic: Topic) -> Path:
    tables = [file for file in sorted(folder.iterdir()) if file.suffix.lower() in TABLE_SUFFIXES]
    files = [file for file in tables if _subject(file) == _key(topic.name)]
    if not files:
        raise InputError(
            f"{folder} has no pairs for {topic.name!r}. Add '{topic.name}_pairs.csv' to it, or leave out "
            "--pairs to use bundled pairs for every topic."
        )
    if len(files) > 1:
        raise InputError(f"{folder} has both {files[0].name} and {files[1].name}. Keep one of them.")
    return files[0]


def _refuse_another_topics_file(path: Path, topic: Topic, pairs: list[Pair]) -> None:
    subject = _subject(path)
    if not subject or subject in map(_key, (topic.name, *topic.forms)):
        return
    positives = [positive for positive, _ in pairs]
    half = len(pairs) / 2
    about_subject = (
        subject in map(_key, PAPER_TOPICS + CONCEPTS) or _count(with_plural(subject), positives) > half
    )
    if about_subject and _count(topic.forms, positives) <= half:
        raise InputError(
            f"{path} holds pairs for {subject!r}, not {topic.name!r}. Give that topic's file, or name this "
            f"one '{topic.name}_pairs{path.suffix}' if you mean it."
        )


def _count(forms: Iterable[str], texts: Iterable[str]) -> int:
    search = pattern(forms).search
    return sum(search(text) is not None for text in texts)


def _checked(rows: Sequence[tuple[str, str, str]], source: str, topic: Topic) -> list[Pair]:
    for where, positive, negative in rows:
        if not positive.strip() or not negative.strip():
            raise InputError(f"{source}, {where}, has only half of a pair. Complete or remove it.")
    pairs = [(trim(positive), trim(negative)) for _, positive, negative in rows]
    usable = len({pair for pair in pairs if pair[0] != pair[1]})
    if usable < MIN_PAIRS:
        raise InputError(
            f"{source} has {usable} distinct pairs for {topic.name!r}. Give at least {MIN_PAIRS}, "
            "each of two different sentences."
        )
    return pairs


def _bundled(topic: Topic) -> list[Pair]:
    written: list[Pair] = []
    if topic.name in PAPER_TOPICS + CONCEPTS:
        file = BUNDLED / "pairs" / f"{topic.name.lower().replace(' ', '_')}.tsv"
        written = list(read_table(file, _COLUMNS).select(_COLUMNS).iter_rows())
    if topic.name in CONCEPTS:
        return written
    words = topic.words or topic.forms
    if not words:
        raise Unavailable(
            f"The concept {topic.name!r} has no pairs, and no keywords or tokens to build them from. "
            "Give it `pairs`, or use --pairs."
        )
    pairs = (written + _framed(words, (*topic.forms, *words)))[:_BUNDLED_PAIRS]
    # Mixed, so that any part held out has both kinds of sentence.
    return sorted(pairs, key=lambda pair: zlib.crc32(pair[1].encode()))


def _framed(words: Sequence[str], forms: Sequence[str]) -> list[Pair]:
    """Each frame with a word of the topic, and the same frame with some other subject."""
    holds_topic = pattern(forms).search
    others = [other for other in bundled_lines("subjects.txt") if not holds_topic(other)]
    pairs = [
        (frame.replace("{}", word), frame.replace("{}", other))
        for frame, word, other in zip(bundled_lines("frames.txt"), cycle(words), cycle(others))
    ]
    return [(positive, negative) for positive, negative in pairs if not holds_topic(negative)]
