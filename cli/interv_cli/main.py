"""The `interv` command. Commands import the library inside their bodies, so that `--help` is quick."""

import gc
import importlib
import sys

import typer

from interv._util import progress
from interv.errors import InputError, RunError
from interv_cli.stdout import guarded

COMMANDS = (
    "sweep",
    "report",
    "score",
    "models",
    "steer",
    "chat",
    "explain",
    "monitor",
    "features",
    "tune",
    "save",
    "export",
    "train",
    "publish",
)

app = typer.Typer(
    help="Measure whether an interpretability method really lets you control a language model.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # its tracebacks can show local variables, and so keys
)
for name in COMMANDS:
    command = getattr(importlib.import_module(f"interv_cli.commands.{name}"), name)
    if isinstance(command, typer.Typer):
        app.add_typer(command, name=name)
    else:
        app.command(short_help=command.__doc__.partition("\n")[0])(command)  # whole, not cut at a width


def main() -> None:
    # torch and transformers import a million objects, which the collector would walk again and again.
    gc.set_threshold(100_000)
    try:
        with guarded():
            app()
    except (InputError, RunError) as error:
        progress.say(f"interv: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        gc.freeze()  # and once more on the way out
