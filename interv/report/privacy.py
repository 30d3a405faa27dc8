"""A report is made to be sent, so it names a local file by the end of its path alone."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from interv.analysis import Results

_ROOT = r"(?:/|[A-Za-z]:[\\/])"
_IN_PROSE = re.compile(rf"(?<![\w./~<]){_ROOT}(?:[^/\\\s'\",;()]+[\\/])+[^/\\\s'\",;():]*[\w]")
_WHOLE = re.compile(rf"(?:\w+:(?!//))?({_ROOT}.*[^\\/])[\\/]*")  # also after a prefix, such as hf:
_WORDS = ("topic", "topics", "template", "system", "criterion")  # which may begin with a slash


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings([item for key, item in value.items() if key not in _WORDS])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings(item)


def changed(value: Any, change: Callable[[str], str]) -> Any:
    """JSON data, with each of its strings changed."""
    if isinstance(value, dict):
        return {key: changed(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [changed(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def hider(runs: Iterable[Results]) -> Callable[[str], str]:
    """Cuts each path that the runs record to its last part, or to as many as tell it from the others."""
    paths: set[str] = set()
    for run in runs:
        texts = [*_strings(run.info.model_dump()), *run.summary["artifact"].drop_nulls().unique()]
        with suppress(ValueError):  # a Python call needn't split as a shell's words
            texts += shlex.split(run.info.command)
        found = {whole[1] for text in texts if (whole := _WHOLE.fullmatch(text))}
        found |= {path for text in texts for path in _IN_PROSE.findall(text)}
        paths |= found - set(run.info.topics)
    parts = {path: re.split(r"[\\/]", path)[1:] for path in paths}
    short: dict[str, str] = {}
    for path, own in parts.items():
        others = [other for other in parts.values() if other != own]
        unique = (n for n in range(1, len(own)) if all(other[-n:] != own[-n:] for other in others))
        end = "/".join(own[-next(unique, len(own)) :])
        # A command has it quoted for a shell, or for Python.
        short |= {shlex.quote(path): shlex.quote(end), repr(path)[1:-1]: end, path: end}
    known = "|".join(map(re.escape, sorted(short, key=len, reverse=True))) or "(?!)"
    pattern = re.compile(rf"(?<![\w./~<])(?:{known})(?!\w)")
    return lambda text: pattern.sub(lambda found: short[found[0]], text)
