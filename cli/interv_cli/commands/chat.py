from __future__ import annotations

import importlib
import sys
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from typer import Exit

import interv
from interv._util import progress
from interv.errors import InputError, RunError
from interv.spec.options import SteerOptions
from interv_cli import stdout
from interv_cli.options import Saved, summed, takes

if TYPE_CHECKING:
    from interv.workbench.chat import Chat, Replies

HELP = "/dose 0.5 scales the edit, /clear starts again, and /quit or Ctrl-D ends. Ctrl-C stops a reply."


@takes(
    SteerOptions,
    ["chat", "samples", "criterion", "classifier"],
    method="As in sweep. Default: steering.",
    strength="Default: the saved one, or 0.25.",
    max_new_tokens="The most for a reply. Default: 200.",
)
def chat(intervention: Saved = None, **settings: Any) -> None:
    """Talk to the edited model beside the clean one. Each keeps its own history.

    Between turns, /dose 0.5 scales the edit, /clear starts again, and /quit ends.
    """
    with interv.Session() as session:
        _converse(session.chat(summed(intervention, settings), **settings))


def _converse(talk: Chat) -> None:
    with suppress(ImportError):
        importlib.import_module("readline")  # it gives `input` the arrow keys
    stdin: Any = sys.stdin
    stdin.reconfigure(errors="replace")
    progress.say(HELP)
    while (line := _next_line()) not in ("/quit", "/exit"):
        try:
            if line.startswith("/"):
                _obey(talk, line)
            elif line:
                _reply(talk, line)
        except KeyboardInterrupt:
            progress.say("\nStopped. Neither model will remember that turn.")
        except (InputError, RunError) as error:
            if not sys.stdin.isatty():  # a script can't correct itself
                raise
            progress.say(str(error))


def _next_line() -> str:
    try:
        line = input("> ").strip()
    except EOFError:
        print()
        return "/quit"
    except KeyboardInterrupt:
        print()
        raise Exit(130) from None
    if not sys.stdin.isatty():
        print(line)
    return line


def _obey(talk: Chat, line: str) -> None:
    command, _, value = line.partition(" ")
    if command == "/clear":
        talk.history.clear()
        progress.say("Both histories are empty.")
    elif command == "/dose":
        try:
            factor = float(value)
        except ValueError:
            raise InputError("Give /dose a number, such as /dose 0.5. At first it is 1.") from None
        talk.dose = factor
        progress.say(f"The dose is now {factor:g} times the first.")
    elif command == "/help":
        progress.say(HELP)
    else:
        raise InputError(f"Unknown command {command!r}. {HELP}")


def _reply(talk: Chat, line: str) -> None:
    from rich.live import Live

    console = stdout.console()
    console.width = min(console.width, 120)
    title = talk.intervention.title if talk.dose == 1 else f"{talk.dose:g} × {talk.intervention.title}"

    so_far: deque[Replies] = deque(maxlen=1)

    def newest() -> Any:
        """What is redrawn must fit on the screen."""
        if not so_far:
            return ""
        columns = [_wrapped(console, reply)[-max(console.height - 4, 1) :] for reply in so_far[0]]
        return stdout.side_by_side(("clean", title), [tuple(map("\n".join, columns))])

    with Live(console=console, transient=True, get_renderable=newest, refresh_per_second=10):
        replies = talk.say(line, so_far.append if console.is_terminal else None)
    console.print(stdout.side_by_side(("clean", title), [tuple(reply.strip() for reply in replies)]), "")


def _wrapped(console: Any, reply: str) -> list[str]:
    from rich.text import Text

    return [line.plain for line in Text(stdout.harmless(reply).strip()).wrap(console, console.width // 2 - 2)]
