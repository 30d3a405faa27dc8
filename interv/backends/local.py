"""Running traces in this process, in batches that fit its memory."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import psutil
import torch
from nnsight.intervention.interleaver import OutOfOrderError
from torch.utils.weak import WeakTensorKeyDictionary

from interv._util import memory, progress
from interv._util.process import quiet_libraries
from interv.backends.base import Call
from interv.backends.deferred import from_cache, replace_shared, resolve
from interv.errors import InputError, RunError
from interv.models.checkpoint import Checkpoint
from interv.models.kernels import accelerate
from interv.models.kv_cache import reserved_cache
from interv.models.loaded import placement
from interv.models.proof import check_proof, failed, proof_arguments
from interv.models.sources import one_line
from interv.models.weights import (
    choose_device,
    choose_dtype,
    free_gpu_bytes,
    load_module,
    out_of_memory,
    with_added_tokens,
    wrap,
)
from interv.traces.model import placed
from interv.traces.proof import prove

# Past these, products get no more efficient, and a crash costs more work.
MOST_ROWS_ON_CPU, MOST_ROWS_ON_GPU = 128, 1024
SHORT = 48  # positions; a CPU takes twice as many such rows, which gains a little and costs little memory
_NO_MEMORY = (
    "Out of memory on {}, even with the smallest batch. Free some memory, or use --dtype bfloat16 or "
    "--remote. Finished rows are saved."
)


class LocalBackend:
    remote = False

    def __init__(
        self, checkpoint: Checkpoint, device: str | None, dtype: str | None, batch_size: int | None
    ) -> None:
        self.checkpoint = with_added_tokens(checkpoint)
        if checkpoint.loaded is None:
            self.device = choose_device(device)
            self.dtype = dtype or choose_dtype(checkpoint, self.device)
        else:
            self.device, self.dtype = placement(checkpoint.loaded, device, dtype)
        self.generation_options = {"new_cache": partial(reserved_cache, checkpoint.layers)}
        self._options_work = True
        self._batch_size = batch_size
        self._too_many_tokens = float("inf")
        self._kept: dict[str, Any] = {}
        self._on_gpu = WeakTensorKeyDictionary()

    @cached_property
    @quiet_libraries()
    def model(self) -> Any:
        """The nnsight model, once it has passed the proof."""
        checkpoint = self.checkpoint
        if checkpoint.loaded is None:
            adapter = f" with the adapter {checkpoint.adapter.id}" if checkpoint.adapter else ""
            place = "cuda" if self.device == "auto" else self.device
            progress.say(f"Loading {checkpoint.id}{adapter} on {place} in {self.dtype}")
        module = load_module(checkpoint, self.device, self.dtype)
        if not checkpoint.is_quantised:
            accelerate(module)
        model = wrap(module, checkpoint)
        with suppress(InputError):
            self._prove(model, self.generation_options)
            return model
        self._prove(model, {})  # its cache may be of a kind that can't be shared or reserved
        self._options_work = False
        return model

    def batch_size(self, length: int) -> int:
        if self._batch_size:
            return self._batch_size
        checkpoint = self.checkpoint
        position = (checkpoint.cached_values + 16 * checkpoint.width) * getattr(torch, self.dtype).itemsize
        row = length * position + 6 * 4 * checkpoint.vocabulary
        if self.device != "cpu":
            row += _copied_expert_bytes(self.model._module, checkpoint.text_config)
        fits = max(1, self._free_bytes() // 2 // row)
        most = MOST_ROWS_ON_CPU * (2 if length <= SHORT else 1) if self.device == "cpu" else MOST_ROWS_ON_GPU
        # A power of two, so that a small change in free memory doesn't change the batches.
        return min(1 << fits.bit_length() - 1, most)

    def run(self, calls: Iterable[Call]) -> Iterator[tuple[Call, Any]]:
        for call in calls:
            parts = call.split() if call.split and call.tokens >= self._too_many_tokens else []
            if not parts:
                fitted, result = self._attempt(call)
                if fitted:
                    yield call, result
                    continue
                parts = self._halve(call)
            yield from self.run(parts)

    def close(self) -> None:
        vars(self).pop("model", None)
        self._kept.clear()
        self._on_gpu.clear()
        memory.release()
        torch.cuda.empty_cache()

    def _prove(self, model: Any, options: dict[str, Any]) -> None:
        try:
            with torch.no_grad():
                proof = prove(model, **proof_arguments(self.checkpoint), **options)
        except Exception as error:  # the model's own code, which may raise anything
            if out_of_memory(error):
                raise RunError(_NO_MEMORY.format(self.device)) from None
            reason = f"a trial run ended in {type(error).__name__}: {one_line(error).rstrip('.')}"
            if isinstance(error, OutOfOrderError):
                reason = "a text doesn't pass through all of its blocks, and then its head"
            raise failed(self.checkpoint, reason, self.dtype) from error
        check_proof(self.checkpoint, proof)

    def _attempt(self, call: Call) -> tuple[bool, Any]:
        model = self.model
        if not self._options_work:
            call = replace(
                call, args={k: v for k, v in call.args.items() if k not in self.generation_options}
            )

        try:
            with quiet_libraries() as at_end, memory.reusing(), torch.no_grad():
                at_end.callback(self._on_gpu.clear)  # between calls, their owner may change them in place
                args = replace_shared(resolve(model, call.args, self._kept, from_cache), self._placed)
                return True, call.trace(model, **args)
        except (RuntimeError, MemoryError) as error:
            if not out_of_memory(error):
                raise
        return False, None

    def _placed(self, weight: torch.Tensor, layer: int | None) -> torch.Tensor:
        """A shared weight on its layer's device, to which it goes once."""
        module = self.model._module
        blocks = module.get_submodule(self.checkpoint.layout["blocks"])
        device = module.device if layer is None else next(blocks[layer].parameters()).device
        if device.type in ("cpu", "meta"):
            return weight
        copies = self._on_gpu.setdefault(weight, {})
        if device not in copies:
            copies[device] = placed({"weight": weight}, device)["weight"]
        return copies[device]

    def _halve(self, call: Call) -> list[Call]:
        self._on_gpu.clear()
        memory.release()
        torch.cuda.empty_cache()
        parts = call.split() if call.split else []
        if not parts:
            raise RunError(_NO_MEMORY.format(self.device))
        progress.say("Out of memory: halving the batch")
        self._too_many_tokens = min(self._too_many_tokens, call.tokens)
        return parts

    def _free_bytes(self) -> int:
        devices = {parameter.device for parameter in self.model._module.parameters()}
        gpus = [device for device in devices if device.type == "cuda"]
        if not gpus:
            return psutil.virtual_memory().available
        return len(gpus) * min(map(free_gpu_bytes, gpus))


def _copied_expert_bytes(module: Any, config: Any) -> int:
    """At each step on a GPU, transformers copies a row's experts' weights, for one layer at a time."""
    names = ("num_experts_per_tok", "top_k_experts", "num_experts_per_token", "moe_topk", "moe_k")
    chosen = next(filter(None, (getattr(config, name, None) for name in names)), 1)
    sizes = [
        sum(weight[0].nbytes for weight in child.parameters(recurse=False) if weight.dim() == 3)
        for child in module.modules()
        if type(child).__name__.endswith("Experts")
    ]
    return int(torch.tensor(chosen).max()) * max(sizes, default=0)  # some configs list it by layer
