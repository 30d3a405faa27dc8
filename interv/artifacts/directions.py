"""Directions made elsewhere, from peers' files or Python objects, each under the layer that it names."""

import json
import re
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor

from interv.errors import InputError

# By layer, where a negative one counts from the end. Under None: a vector that names no layer, or a stack.
Directions = dict[int | None, Tensor]

# 2, direction.2, layer_2, L2, model.layers.2, transformer.h.2, blocks.2.hook_resid_post
_LAYER = re.compile(
    r"^(-?\d+)$|^direction\.(\d+)$|(?:(?<![a-z])(?:layers?|blocks?)[._ \[-]?|^l|(?<![a-z])h\.)(\d+)(?!\d)",
    re.I,
)
_ELSEWHERE = re.compile(r"mlp|attn|attention|norm\b|resid_mid|embed", re.I)


def load(given: object, name: str) -> Directions:
    """A file or an object's directions, as float32 with no axis of length 1."""
    found: Any = _read(Path(given).expanduser()) if isinstance(given, str | Path) else given
    # steering-vectors' objects, and repeng's and activation-steering's, or their fields as a dict
    fields = found if isinstance(found, Mapping) else getattr(found, "__dict__", {})
    if (site := fields.get("layer_type", "decoder_block")) != "decoder_block":
        raise InputError(f"{name} is for a block's {site!r}. Give a vector for the output of a whole block.")
    found = fields.get("layer_activations", fields.get("directions", found))
    if not isinstance(found, Mapping):
        return {None: _tensor(found, name)}

    values = {k: v for k, v in found.items() if k != "layer" and not isinstance(v, str | int | float | None)}
    layers = [_layer(key, name) for key in values]
    if layers == [None] and "layer" in found:
        layers = [_layer(found["layer"], name)]
        if layers == [None]:
            raise InputError(f"{name} has {found['layer']!r:.40} as its layer. Give one number.")
    if not values or len(set(layers)) < len(layers) or (None in layers and len(layers) > 1):
        raise InputError(
            f"{name} must hold exactly one tensor, or one for each layer under a key such as 2 or 'layer_2'. "
            f"Its keys are {list(found)[:5]!r:.200}."
        )
    return {layer: _tensor(value, name) for layer, value in zip(layers, values.values(), strict=True)}


def by_layer(directions: Directions, name: str, depth: int, width: int) -> Directions:
    """Vectors [width] under the layers of a model with `depth` blocks, or one under None."""
    stack = directions.get(None)
    if stack is not None and stack.shape in ((depth, width), (depth + 1, width)):
        directions = dict(enumerate(stack[-depth:]))  # an extra first row is the embedding's
    for layer, v in directions.items():
        if v.shape != (width,):
            raise InputError(
                f"{name} has shape {list(v.shape)}, and this model needs a vector of {width}, or a stack of "
                f"{depth} or {depth + 1} of them. Check that it was made for this model."
            )
        if layer is not None and not -depth <= layer < depth:
            raise InputError(
                f"{name} names layer {layer}, and this model has layers 0 to {depth - 1}. "
                "Check that it was made for this model, and counts layers from 0."
            )
    found = {layer and layer % depth: v for layer, v in directions.items()}
    if len(found) < len(directions):
        raise InputError(f"{name} names a layer twice, once from each end. Keep one.")
    found = {layer: v for layer, v in found.items() if v.any()}  # peers fill unused layers with zeros
    if not found or not all(v.isfinite().all() for v in found.values()):
        raise InputError(f"{name} is all zeros, or holds NaN or infinity. Save a real direction.")
    return found


def layer_in_name(path: Path) -> int | None:
    """As in vec_layer_13.pt."""
    found = re.findall(r"(?<![a-z])layer[_-]?(\d+)(?![-\d]\d*$)", path.stem, re.I)
    return int(found[0]) if len(found) == 1 else None


def _layer(key: object, name: str) -> int | None:
    found = _LAYER.search(key := str(key))
    if found is None:
        return None
    if _ELSEWHERE.search(key[found.end() :]):
        raise InputError(
            f"{name} has {key[:80]!r}, which is inside a block. Give a vector for a block's output."
        )
    layer = int(next(filter(None, found.groups())))
    if "resid_pre" not in key:
        return layer
    if layer == 0:
        raise InputError(f"{name} has {key[:80]!r}, which is the embedding and no block's output. Remove it.")
    return layer - 1


def _tensor(value: Any, name: str) -> Tensor:
    try:
        if isinstance(value, list | tuple) and isinstance(value[0], Tensor):
            value = torch.stack(list(value))
        if not isinstance(value, Tensor):
            value = torch.from_numpy(np.array(value, dtype=np.float32))
        return value.detach().to("cpu", torch.float32, copy=True).squeeze()
    except (TypeError, ValueError, IndexError, RuntimeError):
        raise InputError(
            f"{name} holds a {type(value).__name__} that isn't an array of numbers. Give one."
        ) from None


def _gguf(path: Path) -> dict[str, Any]:
    from gguf import GGUFReader, dequantize

    tensors = [tensor for tensor in GGUFReader(path).tensors if tensor.name.startswith("direction.")]
    if not tensors:
        raise InputError(f"{path} has no tensor called direction.N. Give a control vector, not a model.")
    return {tensor.name: dequantize(tensor.data, tensor.tensor_type) for tensor in tensors}


def _safetensors(path: Path) -> dict[str, Any]:
    with safe_open(path, "pt") as file:
        named = {key: value for key, value in (file.metadata() or {}).items() if key == "layer"}
        return named | {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (not a dict)


def _torch(path: Path) -> object:
    with warnings.catch_warnings(action="ignore"):
        return torch.load(path, map_location="cpu", weights_only=True)


_READERS: dict[str, Callable[[Path], object]] = {
    ".gguf": _gguf,
    ".svec": lambda path: json.loads(path.read_bytes()),
    ".safetensors": _safetensors,
    ".npy": lambda path: np.load(path, allow_pickle=False),
    ".npz": lambda path: dict(np.load(path, allow_pickle=False)),
    ".pt": _torch,
    ".pth": _torch,
}


def _read(path: Path) -> object:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check --vector.")
    if path.suffix.lower() not in _READERS:
        raise InputError(f"Can't read {path} as a vector. Save it as one of: {', '.join(_READERS)}.")
    try:
        return _READERS[path.suffix.lower()](path)
    except InputError:
        raise
    except Exception:  # a damaged file can fail in any way
        raise InputError(
            f"{path} is damaged, or holds more than plain numbers. Save a tensor, or a dict of them."
        ) from None
