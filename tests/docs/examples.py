"""Following a page as a reader would: its fenced blocks in order, in one folder.

| Block | What happens |
| --- | --- |
| `sh`, `bash` or no language | Each command is run, or checked if it isn't interv's. |
| The same, after `<!-- not run: WHY -->` | Each command is checked. |
| `python` | It is run, in a namespace that the page's blocks share. |
| Any language with `title="NAME"` | It is saved as that file, which a later block must name. |
| `text` | It is output, and may hold no command. |

Any other block fails. One inside an HTML comment is followed too, so it can prepare what a reader would
already have. A file in `inputs/` is copied in if the page names it.
"""

import os
import re
import shlex
import shutil
from pathlib import Path
from unittest import mock

from tests.docs import commands, pages
from tests.support import ROOT

INPUTS = Path(__file__).with_name("inputs")
SHELLS = ("sh", "bash", "")


def follow(text, name):
    """Work through a page in the current folder."""
    shutil.copytree(ROOT / "experiments", "experiments")
    for path in INPUTS.iterdir():
        if path.name in text:
            shutil.copy(path, path.name)
    blocks, namespace = pages.blocks(text), {"__name__": "__main__"}
    assert not re.search(r"```|~~~", pages.prose(text)), f"{name} has a fence that isn't closed or lined up."
    for index, block in enumerate(blocks):
        try:
            _follow_block(block, blocks[index + 1 :], namespace)
        except BaseException as error:
            error.add_note(f"In the example at {name}:{block.line}")
            raise


def _follow_block(block, later, namespace):
    if block.file:
        top = Path(block.file).parts[0]
        assert any(top in other.code for other in later), f"No later example uses {block.file}."
        Path(block.file).parent.mkdir(parents=True, exist_ok=True)
        Path(block.file).write_text(block.code, encoding="utf-8")
    elif block.language in SHELLS:
        for words, variables in commands.expand(block.code):
            print("$", shlex.join(words))
            with mock.patch.dict(os.environ, variables):
                (commands.check if block.excuse else commands.run)(words)
    elif block.language == "python":
        # nnsight reads a trace's source, so the code must be in a file.
        path = Path(f"example_at_line_{block.line}.py").resolve()
        path.write_text(block.code, encoding="utf-8")
        exec(compile(block.code, path, "exec"), namespace)
    else:
        assert block.language == "text", f'Nothing checks this {block.language}. Give it a title="NAME".'
        command = re.search(r"^\W*(interv [a-z]+\b|import )", block.code, re.MULTILINE)
        assert not command, "A command is marked as text, so nothing checks it."
