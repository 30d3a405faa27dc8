"""Faster inference on x86 CPUs, with the same mathematics.

torch sends float32 products to MKL, which uses half the vector width on AMD processors and repacks
the weights on every call. oneDNN, which torch also ships, does neither.
"""

import platform
from functools import partial

import torch
from torch import Tensor, nn

# A packed copy doubles a weight's memory, so only small models get one.
PACK_BELOW_BYTES = 2 * 2**30


def accelerate(module: nn.Module) -> None:
    """Swap in the faster kernels, where there are any. The module can no longer be trained."""
    from transformers.activations import NewGELUActivation
    from transformers.pytorch_utils import Conv1D

    parameters = list(module.parameters())
    if not all(_suits_onednn(parameter) for parameter in parameters):
        return
    pack = sum(parameter.nbytes for parameter in parameters) < PACK_BELOW_BYTES
    for child in module.modules():
        if "forward" in vars(child):  # a quantiser, or the user, has replaced it
            continue
        if type(child) is nn.Linear or (pack and isinstance(child, Conv1D)):
            weight = child.weight.detach() if type(child) is nn.Linear else child.weight.detach().T
            if pack:
                weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 128)
            child.forward = partial(_linear, weight=weight, bias=child.bias)  # type: ignore[method-assign]
        elif isinstance(child, NewGELUActivation):  # GPT-2 spells the same formula out in eight steps
            child.forward = partial(nn.functional.gelu, approximate="tanh")


def _suits_onednn(parameter: Tensor) -> bool:
    if parameter.device.type != "cpu" or platform.machine().lower() not in {"x86_64", "amd64"}:
        return False
    if not torch.backends.mkldnn.is_available():
        return False
    if parameter.dtype == torch.bfloat16:
        return torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return parameter.dtype == torch.float32


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
