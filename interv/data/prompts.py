"""Prompts: the bundled sets, and users' files."""

# ruff: noqa: SIM905 (word lists read better as text)

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, cycle, zip_longest
from pathlib import Path
from typing import NamedTuple

import polars as pl

from interv._util import cache
from interv.data import BUNDLED, bundled_lines
from interv.data.tables import TABLE_SUFFIXES, read_table, read_text, trim
from interv.errors import InputError
from interv.topics import CONCEPTS, Topic

# A table with one of these columns has a row for each prompt, so its columns are not categories.
_NOT_CATEGORIES = set(
    """prompts text texts question questions instruction input output sentence answer response completion
    content query message messages category label topic pos_prompt neg_prompt positive negative""".split()
)
# A header with one of these is a first prompt, split at its comma.
_SENTENCE_WORDS = set("i we you he she they it my our your a an is was are were will to prompt".split())
_MAX_CATEGORY_WORDS = 4

Source = str | Path | Sequence[object] | pl.DataFrame | pl.Series


class Message(NamedTuple):
    role: str
    content: str


@dataclass(frozen=True)
class Prompt:
    """A trimmed prompt, and the line of its file on which it starts."""

    text: str
    line: int
    category: str | None = None
    messages: tuple[Message, ...] = ()  # the whole of a conversation, whose last user turn is `text`
    target: str | None = None  # the answer that it is known to have

    @cached_property
    def id(self) -> str:
        """It names the prompt in a stored run, so it must never change."""
        return cache.digest(self.text, self.messages, self.target)[:16]


def read_prompts(
    source: Source | None = None, columns: Sequence[str] = (), openings: bool = False
) -> list[Prompt]:
    """The distinct prompts of a file or of Python data, or the 210 bundled ones.

    `openings` swaps each bundled instruction for a sentence opening, which suits a base model. Bundled
    prompts, and those of several columns, take turns by category, so that the first n are balanced.
    """
    if source is None:
        return _interleave(_bundled("prompts.tsv", openings))
    if not isinstance(source, str | Path):
        items = source.to_dicts() if isinstance(source, pl.DataFrame) else source
        given = [_given(item, line, columns) for line, item in enumerate(items, 1)]
        return list({prompt.id: prompt for prompt in given}.values())
    path = Path(source)
    if path.suffix.lower() in TABLE_SUFFIXES or _is_sheet(read_text(path)):
        table = read_table(path, [], aliases={"prompt": "prompt"})
        prompts = (_prompt_column if "prompt" in table.columns else _category_columns)(table, path)
    else:
        prompts = _numbered(read_text(path).split("\n"))
    distinct: dict[str, Prompt] = {}
    for prompt in prompts:
        distinct.setdefault(prompt.text, prompt)
    if not distinct:
        raise InputError(f"{path} holds no prompts. Add some, or leave it out to use the bundled ones.")
    return list(distinct.values())


def pilot_prompts(openings: bool) -> list[Prompt]:
    """Eight prompts like the bundled ones but not among them, on which doses are found."""
    return _bundled("pilot.tsv", openings)


def _bundled(name: str, openings: bool) -> list[Prompt]:
    rows = read_table(BUNDLED / name, ["prompt"]).iter_rows(named=True)
    return [Prompt((openings and r["opening"]) or r["prompt"], r["line"], r["category"]) for r in rows]


def _given(item: object, line: int, columns: Sequence[str]) -> Prompt:
    if isinstance(item, Prompt):
        return item
    if isinstance(item, dict):
        item = next(item[name] for name in (*columns, "prompt", "messages", "text") if name in item)
    if isinstance(item, str):
        return Prompt(item, line)
    messages = tuple(Message(turn["role"], turn["content"]) for turn in item)
    return Prompt(messages[-1].content, line, messages=messages)


def calibration_texts() -> list[str]:
    """The fixed passages on which a strength is turned into α. Changing them changes every α."""
    return bundled_lines("calibration.txt")


def inviting_prompts(topic: Topic, pilot: bool = False) -> list[Prompt]:
    """Prompts after which a model is likely to bring the topic up unedited, for measuring suppression.

    `pilot` gives eight others, on which doses are found.
    """
    folder = "inviting/pilot" if pilot else "inviting"
    if topic.name in CONCEPTS:
        return _numbered(bundled_lines(f"{folder}/{topic.name}.txt"))
    words = [word for word in topic.words if word in topic.forms] or topic.forms
    if not words:
        raise InputError(
            f"The concept {topic.name!r} has no keywords to build inviting prompts from. "
            "Give prompts that invite it with --prompts."
        )
    frames = zip(bundled_lines(f"{folder}/frames.txt"), cycle(words))
    return _numbered(frame.replace("{}", word) for frame, word in frames)


def _is_sheet(text: str) -> bool:
    """A spreadsheet saves tab-separated cells as .txt too."""
    rows = [line.strip().split("\t") for line in text.split("\n") if line.strip()]
    headed = any(cell.strip().lower() == "prompt" for cell in rows[0])
    return headed or (len(rows) > 1 and 2 * sum(len(cells) > 1 for cells in rows) > len(rows))


def _numbered(lines: Iterable[str]) -> list[Prompt]:
    return [Prompt(trim(text), line) for line, text in enumerate(lines, 1) if text.strip()]


def _prompt_column(table: pl.DataFrame, path: Path) -> list[Prompt]:
    prompts = []
    for row in table.iter_rows(named=True):
        line, category = row.pop("line"), row.pop("category", "").strip().lower()
        if text := trim(row["prompt"]):
            prompts.append(Prompt(text, line, category or None))
        elif other := next((name for name, cell in row.items() if len(cell.split()) > 2), None):
            raise InputError(
                f"{path}, line {line}, has text under {other!r} but no prompt. Add one, or remove the row."
            )
    return prompts


def _category_columns(table: pl.DataFrame, path: Path) -> list[Prompt]:
    def refuse(cause: str) -> InputError:
        return InputError(
            f"{path} has no 'prompt' column, and {cause}. Put the header 'prompt' above the prompts, or save "
            "them one a line, with no tabs, in a .txt file."
        )

    columns = []
    for name in table.drop("line").columns:
        cells = zip(map(trim, table[name]), table["line"], strict=True)
        prompts = [Prompt(text, line, name) for text, line in cells if text]
        # An index, a column of numbers and an empty one hold no phrases.
        if not _phrases(prompts) and (
            name.startswith("unnamed_") or not table[name].str.contains(r"\pL").any()
        ):
            continue
        if not _is_category(name, prompts):
            raise refuse(f"its column {name[:40]!r} is not a category of prompts")
        columns.append(prompts)
    if table.height and len(columns) < 2:
        raise refuse("no two columns of prompts with a category's name above each")
    return _interleave(chain.from_iterable(columns))


def _phrases(prompts: list[Prompt]) -> set[str]:
    return {prompt.text for prompt in prompts if " " in prompt.text or not prompt.text.isascii()}


def _is_category(name: str, prompts: list[Prompt]) -> bool:
    """False for a column of ids or labels, and for a first prompt mistaken for a header."""
    words = name.replace("_", " ").split()
    if name in _NOT_CATEGORIES or _SENTENCE_WORDS.intersection(words) or name.startswith("unnamed_"):
        return False
    return len(words) <= _MAX_CATEGORY_WORDS and 2 * len(_phrases(prompts)) >= len(prompts)


def _interleave(prompts: Iterable[Prompt]) -> list[Prompt]:
    by_category: dict[str | None, list[Prompt]] = {}
    for prompt in prompts:
        by_category.setdefault(prompt.category, []).append(prompt)
    return [prompt for turn in zip_longest(*by_category.values()) for prompt in turn if prompt]
