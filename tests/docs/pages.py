"""Reading the manual: each page's fenced blocks, links and headings."""

import json
import re
import textwrap
from collections import Counter
from typing import NamedTuple

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "experiments/README.md"]
NOTEBOOK = ROOT / "docs/walkthrough.ipynb"

_BLOCK = re.compile(
    r"(?:<!-- not run: (?P<excuse>[^\n]+) -->\s*?\n)?"
    r"^(?P<indent> *)(?P<fence>`{3,}|~{3,})(?P<info>[^`\n]*)\n(?P<code>.*?)^(?P=indent)(?P=fence) *$",
    re.MULTILINE | re.DOTALL,
)


class Block(NamedTuple):
    line: int
    language: str
    code: str
    file: str | None  # the name under which the reader saves it
    excuse: str | None  # why it is only checked


def markdown(page):
    text = page.read_text(encoding="utf-8")
    if page.suffix != ".ipynb":
        return text
    cells = json.loads(text)["cells"]
    return "\n\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")


def blocks(text):
    found = []
    for match in _BLOCK.finditer(text):
        language, _, rest = match["info"].partition(" ")
        title = re.fullmatch(r'title="(.+)"', rest)
        line = text.count("\n", 0, match.start("code"))
        code = textwrap.dedent(match["code"])
        found.append(Block(line, language, code, title[1] if title else None, match["excuse"]))
    return found


def prose(text):
    return _BLOCK.sub("", text)


def spans(text):
    """The code that stands between backticks in a sentence or a table."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(text))]


def links(text):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]+`", "", prose(text)))
    return [target for target in targets if "://" not in target]


def anchors(text):
    """The names that GitHub gives to the headings."""
    names = Counter(
        re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        for heading in re.findall(r"^#+ (.+)$", prose(text), re.MULTILINE)
    )
    return {*names, *(f"{name}-{repeat}" for name, count in names.items() for repeat in range(1, count))}


def broken_links(page):
    broken = []
    for link in links(markdown(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(markdown(target))):
            broken.append(link)
    return broken
