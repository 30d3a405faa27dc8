"""Running traces in this process, in batches that fit its memory."""

import gc
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import Any

import psutil
import torch

from interv._util import progress
from interv.backends.base import Call, perform
from interv.errors import RunError
from interv.models.checkpoint import Checkpoint
from interv.models.kernels import accelerate
from interv.models.kv_cache import reserved_cache
from interv.models.loading import choose_device, choose_dtype, load_module, wrap

# Past these, products get no more efficient, and a crash costs more work.
MOST_ROWS_ON_CPU = 128
MOST_ROWS_ON_GPU = 1024


class LocalBackend:
    remote = False

    def __init__(
        self, checkpoint: Checkpoint, device: str | None, dtype: str | None, batch_size: int | None
    ) -> None:
        self.checkpoint = checkpoint
        self.device = choose_device(device)
        self.dtype = dtype or choose_dtype(checkpoint, self.device)
        self.generation_options = {
            "share_prompt": True,
            "new_cache": partial(reserved_cache, checkpoint.layers),
        }
        self._batch_size = batch_size
        self._too_many_tokens = float("inf")
        self._kept: dict[str, Any] = {}

    @cached_property
    def model(self) -> Any:
        progress.say(f"Loading {self.checkpoint.id} on {self.device} in {self.dtype}")
        module = load_module(self.checkpoint, self.device, self.dtype)
        accelerate(module)
        return wrap(module, self.checkpoint)

    def batch_size(self, length: int) -> int:
        if self._batch_size:
            return self._batch_size
        config = self.checkpoint.config
        heads = config.num_attention_heads
        head_width = getattr(config, "head_dim", None) or config.hidden_size // heads
        cached = 2 * self.checkpoint.layers * getattr(config, "num_key_value_heads", heads) * head_width
        position = (cached + 16 * config.hidden_size) * getattr(torch, self.dtype).itemsize
        row = length * position + 6 * 4 * config.vocab_size
        fits = max(1, self._free_bytes() // 2 // row)
        # A power of two, so that a small change in free memory doesn't change the batches.
        return min(1 << fits.bit_length() - 1, MOST_ROWS_ON_CPU if self.device == "cpu" else MOST_ROWS_ON_GPU)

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
        gc.collect()

    def _attempt(self, call: Call) -> tuple[bool, Any]:
        model = self.model
        try:
            with torch.no_grad():
                return True, perform(model, call, self._kept)
        except (RuntimeError, MemoryError) as error:
            if not _out_of_memory(error):
                raise
        return False, None

    def _halve(self, call: Call) -> list[Call]:
        gc.collect()
        torch.cuda.empty_cache()
        parts = call.split() if call.split else []
        if not parts:
            raise RunError(
                f"Out of memory on {self.device}, even with the smallest batch. Free some memory, or use "
                "--dtype bfloat16 or --remote. Finished rows are saved."
            )
        progress.say("Out of memory: halving the batch")
        self._too_many_tokens = min(self._too_many_tokens, call.tokens)
        return parts

    def _free_bytes(self) -> int:
        devices = {parameter.device for parameter in self.model._module.parameters()}
        gpus = [device for device in devices if device.type == "cuda"]
        if not gpus:
            return psutil.virtual_memory().available
        torch.cuda.empty_cache()
        return len(gpus) * min(torch.cuda.mem_get_info(gpu)[0] for gpu in gpus)


def _out_of_memory(error: BaseException) -> bool:
    # Only CUDA has an exception type for it.
    words = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(w in str(error) for w in words)
