"""Describing code and data by what they depend on, so that a change is noticed and a comment isn't."""

import contextlib
import dis
import functools
import hashlib
import inspect
import re
import sys
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from interv._util import cache

Describe = Callable[[Any], Any]


def code_digest(code: Any) -> str:
    return cache.digest(describe(code))


def describe(value: Any, _seen: tuple[int, ...] = ()) -> Any:
    """JSON data, the same in every process. A function is its bytecode and all that it refers to."""
    if value is None or isinstance(value, str | int | bool):
        return value
    if id(value) in _seen:
        return "..."
    inner = functools.partial(describe, _seen=(*_seen, id(value)))
    if isinstance(value, float | bytes | Path | range):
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
        steps = [
            (i.opname, i.argval if i.opcode not in dis.hasjrel else None) for i in dis.get_instructions(value)
        ]
        jumps = [i.arg for i in dis.get_instructions(value) if i.opcode in dis.hasjrel]
        return cache.digest(inner(steps), jumps, value.co_varnames[: value.co_argcount])
    if inspect.ismodule(value):
        return value.__name__
    if inspect.isclass(value):
        own = {n: v for n, v in vars(value).items() if inspect.isfunction(v) or not n.startswith("_")}
        return value.__qualname__ if _is_library(value.__module__) else inner([own, value.__bases__])
    if inspect.ismethod(value):
        return inner([value.__func__, value.__self__])
    if inspect.isfunction(value) or hasattr(value, "__wrapped__"):
        return _describe_function(inspect.unwrap(value), inner)
    if inspect.isroutine(value):
        return [value.__qualname__, inner(getattr(value, "__self__", None))]
    if hasattr(value, "detach"):  # a tensor
        value = value.detach().cpu()
        value = (value.float() if value.element_size() < 4 else value).numpy()
    if hasattr(value, "tobytes"):
        return [hashlib.sha256(value.tobytes()).hexdigest(), getattr(value, "shape", None)]
    if hasattr(value, "state_dict") and _is_library(type(value).__module__):  # a torch module
        return [type(value).__qualname__, inner(dict(value.state_dict()))]
    if _is_library(type(value).__module__):
        return type(value).__qualname__
    return inner([type(value), getattr(value, "__dict__", {})])


def _is_library(module: str | None) -> bool:
    """Following another library's calls would have no end."""
    package, file = (module or "").partition(".")[0], getattr(sys.modules.get(module or ""), "__file__", None)
    return package in sys.stdlib_module_names or (package != "interv" and "site-packages" in str(file))


def _describe_function(function: Any, inner: Describe) -> Any:
    if not inspect.isfunction(function):
        return inner(function)
    if _is_library(function.__module__):
        return f"{function.__module__}.{function.__qualname__}"
    steps = list(_instructions(function.__code__))
    names = {step.argval for step in steps if step.opcode in dis.hasname}
    used = {name: function.__globals__[name] for name in names & set(function.__globals__)}
    used |= inspect.getclosurevars(function).nonlocals
    if not (function.__module__ or "").startswith("interv."):
        for step in (step for step in steps if step.opname == "IMPORT_NAME"):
            with contextlib.suppress(ImportError):
                used[step.argval] = function.__builtins__["__import__"](step.argval)  # type: ignore[attr-defined]

    def part(value: Any, within: tuple[Any, ...] = ()) -> Any:
        """Of a user's module, what the function may take from it."""
        if not inspect.ismodule(value) or _is_library(value.__name__) or value in within:
            return value
        return {name: part(vars(value)[name], (*within, value)) for name in sorted(names & set(vars(value)))}

    uses = {name: part(value) for name, value in sorted(used.items())}
    return inner([function.__code__, uses, function.__defaults__, function.__kwdefaults__])


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)
