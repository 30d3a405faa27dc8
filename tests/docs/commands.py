"""Running or checking one shell command of the manual."""

import argparse
import io
import os
import re
import runpy
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

import typer

import interv
from interv.spec.sweep import make_spec
from interv_cli.main import app
from tests.support import ROOT

# With no PATH, bash finds no program, and so hands each command to this function with its words expanded.
# A restricted shell also refuses a program that is named by its path.
_PRINT_COMMANDS = r"""
command_not_found_handle() {
  for name in "${!INTERV_@}"; do printf '%s=%s\37' "$name" "${!name}"; done
  printf '%s\37' "$@"; printf '\36'
}
set -eu
"""


def expand(script):
    """Each command of a script, as its words and the variables of interv's that it sets. None is run."""
    assert not re.search(r"\$\(|`| \| ", script), "A pipe or a substitution can't be followed."
    command = [shutil.which("bash"), "--norc", "--restricted", "-c", _PRINT_COMMANDS + script]
    done = subprocess.run(command, env={"PATH": os.devnull}, capture_output=True, encoding="utf-8")
    assert done.returncode == 0 and not done.stderr, done.stderr
    found = []
    for record in done.stdout.split("\36")[:-1]:
        words, variables = record.split("\37")[:-1], {}
        while words[0].startswith("INTERV_"):
            name, _, variables[name] = words.pop(0).partition("=")
        found.append((words, variables))
    return found


def run(words):
    """Run an interv command or a page's own script in this process. Any other command is checked."""
    if words[0] == "interv":
        with mock.patch.object(sys, "stdin", io.StringIO("Hello.\n")):  # for a command that asks
            status = app(words[1:], standalone_mode=False)
        assert not status, f"It ended with status {status}."
    elif words[0] == "python" and Path(words[1]).name == words[1] and words[1].endswith(".py"):
        with mock.patch.object(sys, "argv", words[1:]):
            runpy.run_path(words[1], run_name="__main__")
    else:
        check(words)


def check(words):
    program, *args = words
    assert program in _CHECKS, f"There is no way to run or check {program!r}."
    _CHECKS[program](program, args)


def _subcommand(args):
    """The command that the first words name, such as `train sae`, and the words after them."""
    command = typer.main.get_command(app)
    while args and hasattr(command, "commands") and not args[0].startswith("-"):
        assert args[0] in command.commands, f"There is no command {args[0]!r}."
        command, args = command.commands[args[0]], args[1:]
    return command, args


def unknown_flags(span):
    """Those of a command in a sentence, whose values may be placeholders."""
    command, args = _subcommand(span.split()[1:])
    known = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
    return set(_flags(args)) - known - {"--help"}


def _flags(args):
    return [arg.partition("=")[0] for arg in args if re.match(r"--?[a-z]", arg)]


class _Valid(Exception):
    """It stops a command once its settings have been accepted."""


def _interv(program, args):
    def validate(spec, **settings):
        make_spec(spec, **settings)
        raise _Valid

    command, rest = _subcommand(args)
    context = command.make_context(program, rest)
    if args[0] == "sweep":
        with mock.patch.multiple(interv, sweep=validate, plan_sweep=validate), suppress(_Valid):
            command.invoke(context)


def _python(program, args):
    """An experiment takes minutes or hours, so it gets only as far as reading its arguments."""
    if args[0] == "-m":
        module = ROOT / args[1].replace(".", "/")
        script, args = module / "__main__.py" if module.is_dir() else module.with_suffix(".py"), args[2:]
    else:
        script, args = ROOT / args[0], args[1:]
    source = script.read_text(encoding="utf-8")
    compile(source, script, "exec")
    if "argparse" not in source:
        assert not _flags(args), f"{script.name} takes no flags."
        return
    parse = argparse.ArgumentParser.parse_args

    def parse_and_stop(parser, *_):
        parse(parser, args)
        raise _Valid

    with mock.patch.object(argparse.ArgumentParser, "parse_args", parse_and_stop), suppress(_Valid):
        runpy.run_path(script, run_name="__main__")


def _make(program, args):
    assert f"\n{args[0]}:" in (ROOT / "Makefile").read_text(encoding="utf-8"), "There is no such target."


def _pytest(program, args):
    paths = [arg for arg in args if arg.startswith("tests")]
    assert paths and all((ROOT / path).exists() for path in paths), "There is no such test."


def _pip(program, args):
    """It installs this project, one of its extras, or a package that the project names."""
    project = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    assert args[0] == "install"
    for package in args[1:]:
        extra = re.fullmatch(r"(?:\.|interv)\[(.+)\]", package)
        assert package == "." or (f"\n{extra[1]} = [" if extra else f'"{package}') in project


def _by_its_help(program, args):
    """hf comes with huggingface_hub. llama.cpp's programs are checked where they are installed, as in CI."""
    path = shutil.which(program, path=os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]))
    if program.startswith("llama") and not path:
        return
    names = args[:2] if program == "hf" else []
    quiet = os.environ | {"HF_HUB_OFFLINE": "1"}
    shown = subprocess.run([path, *names, "--help"], capture_output=True, text=True, check=True, env=quiet)
    assert set(_flags(args)) <= set(re.findall(r"--?[\w-]+", shown.stdout)), "Its help lacks a flag."


_CHECKS = {"interv": _interv, "python": _python, "make": _make, "pytest": _pytest, "pip": _pip}
_CHECKS |= dict.fromkeys(["hf", "llama-cli", "llama-server"], _by_its_help)
