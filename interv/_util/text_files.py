"""Opening a user's file, and turning its bytes into text."""

import re
from pathlib import Path

from interv._util import progress
from interv.errors import InputError

MAX_BYTES = 200_000_000
_SAMPLE = 20_000  # bytes; chardet takes ten seconds for each megabyte
_FENCED = re.compile(r"(\s*)```\w* *(\n.*\n)```\s*", re.DOTALL)  # as copied from a chat model's reply


def read_bytes(path: Path) -> bytes:
    path = path.expanduser()
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise InputError(f"{path} doesn't exist. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Give a file.") from None
    except OSError as error:
        raise InputError(
            f"Can't read {path}: {error.strerror}. Check the path and its permissions."
        ) from None
    check_size(path, len(content))
    return content


def check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB. Split it.")


def read_decoded(path: Path, most_bytes: int = MAX_BYTES) -> str:
    """A file's text, with every line ending as a newline, and no Markdown fence around it."""
    content = read_bytes(path)
    if len(content) > most_bytes:
        raise InputError(
            f"{path} is over the limit of {most_bytes // 10**6} MB. Check that it is the right file."
        )
    encoding = _encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path} isn't text, or is damaged. Save it as UTF-8 text, or as an .xlsx workbook.")
    if not (text.isascii() or encoding.lower().startswith("utf")):
        progress.say(f"Read {path} as {encoding}. If a letter comes out wrong, save it as UTF-8.")
    # Joined files have a byte-order mark at each join.
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n").lstrip("\ufeff")
    return fenced[1] + fenced[2] if (fenced := _FENCED.fullmatch(text)) else text


def _encoding(content: bytes) -> str:
    """UTF-8 if it can be, or else chardet's guess from the lines that aren't plain ASCII."""
    from chardet import EncodingEra, detect

    if b"\0" in content:  # UTF-16 or 32. It is repeated since chardet needs 20 characters to tell those.
        sample = content[:_SAMPLE] * 20
    elif _is_utf8(content):
        return "utf-8"
    else:
        sample = b"\n".join(line for line in content.splitlines() if not line.isascii())
    return detect(sample[:_SAMPLE], encoding_era=EncodingEra.MODERN_WEB)["encoding"] or "cp1252"


def _is_utf8(content: bytes) -> bool:
    return content.decode(errors="ignore").encode() == content
