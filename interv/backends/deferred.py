"""Parameters that are made where a trace runs, because they are too large to send there.

A dict may hold recipes under `RECIPES`. Each is a plain function with its arguments, which may hold recipes
too. Before a call runs, the dicts that they return are merged in. A recipe is followed once for each job on
NDIF, and once for each model here.
"""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import TYPE_CHECKING, Any, TypedDict

import torch
from torch.utils.weak import WeakTensorKeyDictionary

from interv._util import cache
from interv._util.source import is_ours, library_key
from interv.backends.base import Backend, Call
from interv.errors import RunError

if TYPE_CHECKING:
    from interv.traces.types import Params

RECIPES = "__recipes__"
_digests = WeakTensorKeyDictionary()  # an SAE is in every call, and is read once


class Recipe(TypedDict):
    key: str  # identifies the result
    make: Callable[..., Params]
    args: Params
    reads_model: bool  # `make` takes the model first, and returns only tensors
    size: int  # of the result, in bytes and roughly


def defer(make: Callable[..., Params], key: str, args: Params, size: int = 0, model: bool = False) -> Params:
    """What stands for `make(**args)` or, with `model`, for `make(model, **args)`."""
    return {RECIPES: [Recipe(key=key, make=make, args=args, reads_model=model, size=size)]}


def merged(first: Params, second: Params) -> Params:
    both = [*first.get(RECIPES, ()), *second.get(RECIPES, ())]
    return first | second | ({RECIPES: both} if both else {})


def resolve(model: Any, value: Any, kept: dict[str, Params], through: Any = None) -> Any:
    """`value` with its recipes followed. It travels. `through(recipe, follow)` may have a result at hand."""
    if type(value) in (list, tuple):
        return type(value)([resolve(model, item, kept, through) for item in value])
    if type(value) is not dict:
        return value

    def follow(recipe: Recipe) -> Params:
        args = resolve(model, recipe["args"], kept, through)
        return recipe["make"](model, **args) if recipe["reads_model"] else recipe["make"](**args)

    found = {name: resolve(model, item, kept, through) for name, item in value.items() if name != RECIPES}
    for recipe in value.get(RECIPES, ()):
        if recipe["key"] not in kept:
            kept[recipe["key"]] = through(recipe, follow) if through else follow(recipe)
        found.update(kept[recipe["key"]])
    return found


def replace_shared(
    value: Any, new: Callable[..., Any], layer: int | None = None, shared: bool = False
) -> Any:
    """`value` with `new(tensor, layer)` for each of its "shared" weights, such as an SAE's. It travels."""
    if type(value) is dict:
        if not shared and isinstance(value.get("layer"), int):
            layer = value["layer"]
        return {
            key: replace_shared(item, new, layer, shared or key == "shared") for key, item in value.items()
        }
    if type(value) in (list, tuple):
        return type(value)([replace_shared(item, new, layer, shared) for item in value])
    return new(value, layer) if shared and isinstance(value, torch.Tensor) else value


def from_cache(recipe: Recipe, follow: Callable[[Recipe], Params]) -> Params:
    """On this machine, what was read from the model outlasts the process."""
    if not recipe["reads_model"]:
        return follow(recipe)
    if not cache.has(recipe["key"]):
        cache.write(recipe["key"], follow(recipe))
    return cache.read(recipe["key"])


def concrete(shared: Params, backend: Backend) -> Params:
    """The parameters as tensors on this machine. Those that need the model cost a call."""
    found = {name: value for name, value in shared.items() if name != RECIPES}
    for recipe in shared.get(RECIPES, ()):
        value = {RECIPES: [recipe]}
        if recipe["reads_model"] and cache.has(recipe["key"]):
            made = cache.read(recipe["key"])
        elif recipe["reads_model"]:
            [(_, made)] = backend.run([Call(_as_it_is, {"value": value}, recipe["key"])])
        else:
            try:
                made = resolve(None, value, {})
            except Exception as error:  # the network, the disk or the file
                raise RunError(f"Can't fetch the artifact's weights: {error} Repeat the command.") from None
        found |= made
    return found


def _as_it_is(model: Any, value: Params) -> Params:
    return value


def digest(value: Any) -> str:
    """Changes with any tensor, recipe, function or setting in `value`."""
    return cache.digest(content(value))


def content(value: Any) -> Any:
    """JSON data that stands for `value`. Nothing can stand for a user's code, so that never matches."""
    if isinstance(value, torch.Tensor):
        return tensor_digest(value)
    if isinstance(value, dict):
        return [
            [str(name), [recipe["key"] for recipe in item] if name == RECIPES else content(item)]
            for name, item in value.items()
        ]
    if isinstance(value, list | tuple):
        return [item if type(item) is int else content(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, FunctionType) and is_ours(value) and not value.__closure__:
        return [library_key(), value.__module__, value.__qualname__]
    return uuid.uuid4().hex


def recipes(value: Any) -> Iterator[Recipe]:
    """Every recipe in `value`, however deep."""
    if isinstance(value, dict):
        yield from value.get(RECIPES, ())
        value = list(value.values())
    for item in value if isinstance(value, list | tuple) else ():
        if isinstance(item, dict | list | tuple):
            yield from recipes(item)


def raw_bytes(tensor: torch.Tensor) -> memoryview:
    flat = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach()).reshape(-1)
    return flat.view(torch.uint8).numpy().data if len(flat) else memoryview(b"")


def tensor_digest(tensor: torch.Tensor) -> str:
    found = _digests.get(tensor) or cache.digest(
        hashlib.sha256(raw_bytes(tensor)).hexdigest(), tensor.shape, tensor.dtype
    )
    if tensor.nbytes > 2**22:  # a user may change a small one in place, such as their vector
        _digests[tensor] = found
    return found
