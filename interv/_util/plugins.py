"""Users' own Python: load `path/to/file.py:Name`, and describe code for a run's identity."""

import functools
import hashlib
import inspect
import re
import sys
import types
from pathlib import Path
from typing import Any

from interv.errors import InputError, suggest

_DIGESTS: dict[str, str] = {}  # of each loaded file's text, by module name


def load_object(reference: str) -> Any:
    """The object that `path/to/file.py:Name` names. The file runs once for each version of its text."""
    file, _, name = reference.strip().rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise InputError(f"{reference!r} names no Python object. Write it as path/to/file.py:Name.")
    module = _load_module(Path(file).expanduser())
    if not hasattr(module, name):
        defined = [key for key in vars(module) if not key.startswith("_")]
        hint = suggest(name, defined) or " Check the name after the colon."
        raise InputError(f"{file} defines no {name!r}.{hint}")
    return getattr(module, name)


def _load_module(path: Path) -> types.ModuleType:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}. Check the path.") from error
    path = path.resolve()
    name = "interv_plugin_" + hashlib.sha256(bytes(path) + source).hexdigest()[:16]
    if name in sys.modules:
        return sys.modules[name]
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(path)
    _DIGESTS[name] = hashlib.sha256(source).hexdigest()
    try:
        # Not importlib's loader: its bytecode cache misses an edit made within the same second.
        exec(compile(source, str(path), "exec"), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        raise InputError(f"{path} failed to load: {type(error).__name__}: {error}. Fix it.") from error
    return module


def describe(value: Any, _seen: tuple[int, ...] = ()) -> Any:
    """JSON data that changes when a callable's code does, and is the same in every process.

    A function is described by its source and the values that it refers to. The source is the whole file
    for one from `load_object`, and otherwise its own, so that editing the rest of a script changes nothing.
    """
    if value is None or isinstance(value, str | int | bool):
        return value
    if id(value) in _seen:
        return "..."
    inner = functools.partial(describe, _seen=(*_seen, id(value)))
    if isinstance(value, float | bytes | Path):
        return str(value)
    if isinstance(value, re.Pattern):
        return [inner(value.pattern), value.flags]
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((inner(item) for item in value), key=repr)
    if isinstance(value, dict):
        return {str(key): inner(item) for key, item in value.items()}
    if isinstance(value, functools.partial):
        return inner([value.func, value.args, value.keywords])
    if isinstance(value, types.CodeType):
        return inner([value.co_code, value.co_consts, value.co_names])
    if inspect.ismethod(value):
        return inner([value.__func__, value.__self__])
    if inspect.isfunction(value) or hasattr(value, "__wrapped__"):
        return _describe_function(inspect.unwrap(value), inner)
    if inspect.isbuiltin(value):
        return [value.__qualname__, inner(value.__self__)]
    if inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
        return value.__name__
    if hasattr(value, "tolist"):  # an array or a tensor
        return hashlib.sha256(repr(value.tolist()).encode()).hexdigest()
    if callable(value) and (not _seen or _is_plain(value)):
        return inner([type(value).__call__, getattr(value, "__dict__", {})])
    return type(value).__qualname__


def _describe_function(function: Any, inner: Any) -> Any:
    if not inspect.isfunction(function):
        return inner(function)
    module, file = function.__module__ or "", Path(function.__code__.co_filename)
    package = module.partition(".")[0]
    # Following another library's calls would have no end.
    if package in sys.stdlib_module_names or ("site-packages" in file.parts and package != "interv"):
        return f"{module}.{function.__qualname__}"
    if module in _DIGESTS:
        source = [function.__qualname__, _DIGESTS[module]]
    elif function.__name__ == "<lambda>":  # its source is its whole line, which may hold other settings
        source = inner(function.__code__)
    else:
        try:
            source = inner(inspect.getsource(function))
        except OSError:  # a REPL keeps no source
            source = inner(function.__code__)
    used = {
        name: function.__globals__[name] for name in _names(function.__code__) & set(function.__globals__)
    }
    used |= inspect.getclosurevars(function).nonlocals
    defaults = [function.__defaults__, function.__kwdefaults__]
    return {"source": source, "uses": inner(dict(sorted(used.items()))), "defaults": inner(defaults)}


def _names(code: types.CodeType) -> set[str]:
    nested = (_names(const) for const in code.co_consts if isinstance(const, types.CodeType))
    return set(code.co_names).union(*nested)


def _is_plain(value: Any) -> bool:
    """Whether an object holds only simple settings. A loaded model's attributes are no identity."""
    simple = str | int | float | list | tuple | set | frozenset | re.Pattern | None
    return all(isinstance(item, simple) for item in getattr(value, "__dict__", {}).values())
