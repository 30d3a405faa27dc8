"""Text as people type and paste it."""

import re
from pathlib import Path

from interv._util.reading import read_decoded
from interv.errors import InputError

_FENCED = re.compile(r"(\s*)```\w* *(\n.*\n)```\s*", re.DOTALL)  # as copied from a chat model's reply


def read_text(path: Path) -> str:
    text = read_decoded(path)
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1] + fenced[2]
    if not text.strip():
        raise InputError(f"{path} is empty. Add some rows, or give another file.")
    return text


def trim(sentence: str) -> str:
    """A line or cell as its author saw it: pasted no-break spaces would tokenise differently."""
    return sentence.replace("\xa0", " ").strip().strip("\u200b\ufeff").strip()
