"""Settings as flags. Each is declared once, in `interv.spec.options`."""

import functools
import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import interv
from interv.errors import InputError
from interv.spec.options import Setting, help_for, settings_of

Command = Callable[..., None]
Force = Annotated[bool, Option("--force", help="Replace a file that interv didn't write for the same thing.")]
Saved = Annotated[
    list[Path] | None,
    Option("--intervention", "-i", metavar="FOLDER", help="A saved one. Several are added together."),
]


def summed(folders: list[Path] | None, settings: dict[str, Any]) -> Any:
    """What `Saved` names. Several are read here, which uses up the settings' `method`."""
    if not folders or len(folders) == 1:
        return folders[0] if folders else None
    method = settings.pop("method", None)
    return sum(interv.load_intervention(folder, method=method) for folder in folders)


def takes(options: Any, without: Collection[str] = (), **reworded: str) -> Callable[[Command], Command]:
    """Give a command a flag for each setting. Its `**settings` gets those that were typed."""
    flags = {
        name: about
        for name, about in settings_of(options).items()
        if about.metavar is not None and name not in without
    }

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def typed(**values: Any) -> None:
            settings = _given({name: values.pop(name) for name in flags})
            command(**values, **settings)

        *parameters, _ = inspect.signature(command, eval_str=True).parameters.values()
        annotated: Any = Annotated  # its type is known only now
        for name, about in flags.items():
            names = [f"--{name}", about.short] if about.short else []
            text = reworded.get(name, help_for(about))
            option = Option(*names, help=text, metavar=about.metavar or None, show_default=False)
            hint = annotated[_flag_type(about) | None, option]
            parameters.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)
            )
        vars(typed)["__signature__"] = inspect.Signature(parameters)
        typed.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return typed

    return decorate


def _flag_type(setting: Setting) -> Any:
    if setting.kind == "switch":
        return bool
    if setting.kind == "number":
        return list[float]
    if setting.several or setting.kind in ("alphas", "features"):
        return list[str]
    if setting.kind in ("count", "index", "tokens", "block"):
        return int
    return float if setting.kind in ("size", "positive", "rate") else str


def _given(values: dict[str, Any]) -> dict[str, Any]:
    """Only what was typed, so that a spec's value stands, with KEY=VALUE flags as dicts."""
    settings = {name: value for name, value in values.items() if value not in (None, [])}
    if "feature" in settings:
        settings["feature"] = {
            topic: indices[-1]
            for topic, indices in _keyed(settings["feature"], "--feature TOPIC=INDEX").items()
        }
    if isinstance(alphas := settings.get("alpha"), list) and any("=" in alpha for alpha in alphas):
        settings["alpha"] = _keyed(alphas, "every --alpha as METHOD=A, or every one as a number")
    return settings


def _keyed(items: list[str], form: str) -> dict[str, list[str]]:
    keyed: dict[str, list[str]] = {}
    for item in items:
        key, equals, value = item.rpartition("=")
        if not equals:
            raise InputError(f"Can't read {item!r}. Write {form}.")
        keyed.setdefault(key.strip(), []).append(value.strip())
    return keyed
