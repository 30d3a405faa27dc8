"""A job's bytes: one nnsight session going out, and plain data coming back.

Only nnsight's public `RequestModel.serialize` writes the session, since its format changes between releases.
"""

import io
import pickle
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import torch
import zstandard
from nnsight import TransformersModel, save
from nnsight.schema.request import RequestModel
from torch import Tensor

from interv.backends import deferred
from interv.backends.ndif.job import run_job
from interv.backends.ndif.portable import Built, Copier
from interv.errors import InputError, RunError
from interv.models.checkpoint import Checkpoint

Work = list[tuple[Any, dict[str, Any]]]


def weightless(checkpoint: Checkpoint) -> Any:
    try:
        return TransformersModel(
            checkpoint.id,
            task="text-generation",
            revision=None if checkpoint.is_folder else checkpoint.revision,
            tokenizer=checkpoint.tokenizer,
            attn_implementation=checkpoint.attention,
        )
    except ValueError as error:
        raise InputError(
            f"nnsight can't open {checkpoint.id} as a text model, so NDIF can't run it "
            f"({str(error).splitlines()[0]}). Run it here with --model."
        ) from None


def envelope(checkpoint: Checkpoint, model_key: str) -> str:
    """The server's model is shared, and keeps the attention of the last request unless it is told."""
    env = {"attn_implementation": checkpoint.attention}
    return RequestModel(model_key=model_key, compress=True, env=env).metadata()


def dump(model: Any, work: Work, settings: dict[str, Any]) -> bytes:
    """A session that calls `run_job`. What several traces share is sent, or fetched, once."""
    written: list[bytes] = []

    def write(tracer: Any) -> None:
        try:
            written.append(RequestModel.serialize(tracer))
        except Exception as error:  # the work was copied without fault, so the cause isn't in it
            raise RunError(
                f"nnsight {version('nnsight')} couldn't serialise a job ({type(error).__name__}: {error}). "
                "Install the server's version of nnsight, or run here with --model."
            ) from None

    run, work = Copier().copy((run_job, _without_repeats(work)))
    with model.session(backend=write):
        results = save([])
        with torch.no_grad():
            results.extend(run(model, work, **settings))
    return compress(written[0])


def compress(data: Any) -> bytes:
    return zstandard.compress(data, level=3)


def load(content: bytes) -> list[Any]:
    try:
        saved = torch.load(io.BytesIO(zstandard.decompress(content)), map_location="cpu", weights_only=True)
        return saved["results"]
    except (pickle.UnpicklingError, zstandard.ZstdError, RuntimeError, KeyError):
        raise RunError(
            "NDIF's result isn't plain tensors, lists and dicts, so it wasn't loaded. Check NDIF_HOST."
        ) from None


def replace_tensors(value: Any, new: Callable[[Tensor, list[bytes]], Any], shared: bool = False) -> Any:
    """`value` with `new(tensor, vectors)` for each tensor.

    A batch has a topic's vector for each of its rows, so such a tensor comes with the bytes of each of its
    vectors, and travels as the distinct ones. Any other, such as a dictionary in `shared`, comes with none.
    """
    if type(value) is dict:
        return {name: replace_tensors(item, new, shared or name == "shared") for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(v if type(v) is int else replace_tensors(v, new, shared) for v in value)
    if not isinstance(value, Tensor):
        return value
    if shared or not value.is_floating_point() or not value.ndim or not 32 <= value.shape[-1] <= 2**14:
        return new(value, [])
    raw, size = deferred.raw_bytes(value), value.shape[-1] * value.itemsize
    return new(value, [raw[start : start + size].tobytes() for start in range(0, len(raw), size)])


def _without_repeats(work: Work) -> Work:
    sent: dict[tuple[bytes, torch.dtype], Tensor] = {}

    def rebuilt(tensor: Tensor, vectors: list[bytes]) -> Any:
        for vector in vectors:
            if (vector, tensor.dtype) not in sent:
                sent[vector, tensor.dtype] = torch.frombuffer(bytearray(vector), dtype=tensor.dtype)
        stacked = Built(torch.stack, ([sent[vector, tensor.dtype] for vector in vectors],))
        return Built(torch.reshape, (stacked, tuple(tensor.shape))) if vectors else tensor

    return replace_tensors(work, rebuilt)
