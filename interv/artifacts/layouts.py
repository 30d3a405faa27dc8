"""From a release's file to a method's parameters. The same functions run here and inside a job on NDIF.

So they import nothing from interv. Each raises ValueError with words that complete a sentence about the file,
as in "params.pt is truncated". No code that a file holds is run.
"""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Callable
from typing import Any

import huggingface_hub
import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

Params = dict[str, Any]
_OTHER_NAMES = {
    "w_enc": "W_enc",
    "w_dec": "W_dec",
    "encoder.bias": "b_enc",
    "gate_bias": "b_gate",
    "mag_bias": "b_mag",
    **dict.fromkeys(["decoder.bias", "decoder_bias", "bias"], "b_dec"),
}


def fetch(pin: Params, token: str | None = None) -> dict[str, str]:
    """The `path` of a file on the Hub, if it is the very one that the client planned with."""
    where = {"repo_type": pin["repo_type"], "revision": pin["commit"], "token": token}
    path = huggingface_hub.hf_hub_download(pin["repo"], pin["file"], **where)
    if sha256(path) != pin["sha256"]:
        raise ValueError(f"{pin['file']} of {pin['repo']} isn't the file that was planned with.")
    return {"path": path}


def sha256(path: Any) -> str:
    found = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(2**24):
            found.update(block)
    return found.hexdigest()


def parameters(path: str, convert: Callable[..., Params], settings: Params) -> Params:
    return finite(convert(tensors(path), **settings))


def finite(found: Params) -> Params:
    for name, value in found.items():
        if isinstance(value, torch.Tensor) and not all(part.isfinite().all() for part in value.split(1024)):
            raise ValueError(f"has NaN or infinity in {name}")
    return found


def tensors(path: str) -> Any:
    try:
        if path.endswith(".safetensors"):
            return load_file(path)
        if path.endswith(".npz"):
            with np.load(path, allow_pickle=False) as arrays:
                return {name: torch.from_numpy(arrays[name]) for name in arrays}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except Exception:  # a damaged archive can fail in any way
        raise ValueError("is truncated or damaged, or holds more than tensors") from None


def check_shapes(found: Params, shapes: dict[str, tuple[int, ...]]) -> None:
    for name, shape in shapes.items():
        tensor = found.get(name)
        if not isinstance(tensor, torch.Tensor) or not tensor.is_floating_point() or tensor.shape != shape:
            raise ValueError(f"has no {name} of shape {list(shape)}")


def translator(state: Any, index: int | None, width: int, bias: bool) -> Params:
    """A tuned lens's W and b. The last layer has no `index`."""
    if index is None:
        return {"weight": torch.zeros(width, width), "bias": torch.zeros(width)}
    names = {"weight": f"{index}.weight", "bias": f"{index}.bias"}
    state = dict(state) if isinstance(state, dict) else {}
    if not bias:
        state.setdefault(names["bias"], torch.zeros(width))
    check_shapes(state, {names["weight"]: (width, width), names["bias"]: (width,)})
    return {ours: state[theirs].detach().clone() for ours, theirs in names.items()}


def directions(weight: Any, width: int | None = None) -> Params:
    """A ReFT-r1 dictionary's `weight` [concepts, d]."""
    if not isinstance(weight, torch.Tensor) or weight.ndim != 2:
        raise ValueError("isn't one matrix with a row for each concept")
    check_shapes({"matrix": weight}, {"matrix": (len(weight), width or weight.shape[1])})
    return {"weight": weight.detach()}


def some_directions(weight: Tensor, rows: list[int]) -> Params:
    return {"weight": weight[rows]}


def sae(state: dict[str, Tensor], config: Params, use: Params) -> Params:
    """An SAE's tensors under sae-lens's names, with the settings in `use`.

    `config` has `d_in`, `d_sae`, `dtype`, and whether to `rescale` features by their decoder rows' lengths.
    Llama Scope has one `threshold` for all features, and a `scale` that multiplied its inputs in training.
    """
    width, size, dtype = config["d_in"], config["d_sae"], getattr(torch, config["dtype"])
    found = dict(_renamed(name, tensor.to(dtype)) for name, tensor in state.items())
    if not bool((found.pop("scaling_factor", torch.ones(1)) == 1).all()):
        raise ValueError("has a fine-tuning scaling factor, which sae-lens no longer applies")
    check_shapes(found, {"W_dec": (size, width)})
    if config["threshold"] is not None:  # it is compared with a feature times its decoder row's length
        found["threshold"] = (config["threshold"] / _lengths(found["W_dec"])).to(dtype)

    own = {"gated": ["b_gate", "r_mag", "b_mag"], "jumprelu": ["b_enc", "threshold"]}
    shapes: dict[str, Any] = {"W_enc": (width, size), "W_dec": (size, width), "b_dec": (width,)}
    shapes |= dict.fromkeys(own.get(use["architecture"], ["b_enc"]), (size,))
    check_shapes(found, shapes)
    if unknown := found.keys() - shapes.keys():
        raise ValueError(f"has a {min(unknown)}, which no {use['architecture']} SAE has")
    if scale := config["scale"]:
        found.update(W_enc=found["W_enc"] * scale, W_dec=found["W_dec"] / scale, b_dec=found["b_dec"] / scale)
    if config["rescale"]:
        found["decoder_norm"] = _lengths(found["W_dec"])
    return found | use


def dictionary_learning_sae(state: dict[str, Tensor], config: Params, use: Params) -> Params:
    """That library saves its k too, and one threshold for all features, which its top-k SAE doesn't use."""
    state = {name: tensor for name, tensor in state.items() if name != "k"}
    threshold = state.pop("threshold", None)
    if threshold is not None and use["architecture"] == "jumprelu":
        state["threshold"] = threshold.expand(config["d_sae"]).clone()
    return sae(state, config, use)


def _renamed(name: str, tensor: Tensor) -> tuple[str, Tensor]:
    name = name.replace("_linear.", ".")  # Goodfire's
    if name in ("encoder.weight", "decoder.weight"):  # torch's Linear
        return f"W_{name[:3]}", tensor.T.contiguous()
    if name == "log_threshold":
        return "threshold", tensor.exp()
    return _OTHER_NAMES.get(name, name), tensor


def _lengths(rows: Tensor) -> Tensor:
    return rows.float().norm(dim=1)
