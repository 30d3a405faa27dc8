"""Faster inference on a CPU, with the same mathematics.

torch sends float32 products to MKL, which uses half the vector width on AMD processors and repacks
the weights on every call. oneDNN, which torch also ships, does neither.
"""

import platform
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

X86 = platform.machine().lower() in {"x86_64", "amd64"}
# A packed copy doubles a weight's memory, so only small models get one.
PACK_BELOW_BYTES = 2 * 2**30
# Under these, a product takes no longer than reading its weights, or than looking for repeated rows.
FEWEST_ROWS, FEWEST_WEIGHTS = 16, 2**16
MOST_DISTINCT = 0.9  # past this share of the rows, copying them costs what it saves


def accelerate(module: nn.Module, private: bool = False) -> None:
    """Swap in the faster kernels, where there are any. The module can no longer be trained.

    Nothing else will read a `private` module's weights, so only their packed copies are kept.
    """
    from transformers.activations import NewGELUActivation
    from transformers.pytorch_utils import Conv1D

    parameters = list(module.parameters())
    if any(parameter.device.type != "cpu" for parameter in parameters):
        return
    onednn = all(map(_suits_onednn, {parameter.dtype for parameter in parameters}))
    pack = onednn and sum(parameter.nbytes for parameter in parameters) < PACK_BELOW_BYTES
    del parameters
    for child in module.modules():
        if "forward" in vars(child):  # a quantiser, or the user, has replaced it
            continue
        if type(child) is nn.Linear or isinstance(child, Conv1D):
            product, large = child.forward, child.weight.numel() >= FEWEST_WEIGHTS
            weight = child.weight.detach() if type(child) is nn.Linear else child.weight.detach().T
            if pack:
                weight = _packed(weight)
                if private:
                    child.weight = nn.Parameter(child.weight.new_empty(0), requires_grad=False)
            if pack or (onednn and type(child) is nn.Linear):
                product = partial(_linear, weight=weight, bias=child.bias)
            vars(child)["forward"] = partial(once_for_each_row, product) if large else product
        elif isinstance(child, NewGELUActivation):  # GPT-2 spells the same formula out in eight steps
            child.forward = partial(nn.functional.gelu, approximate="tanh")


def once_for_each_row(product: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`product(x)`, with each distinct row of x [..., d] multiplied once.

    Texts that agree so far have the same activations up to the first edit, to the bit. So this finds a
    shared prompt, a dose that has changed nothing yet, and a lens's z for both, knowing nothing of any.
    """
    if x.shape[:-1].numel() < FEWEST_ROWS or x.requires_grad:
        return product(x)
    rows = x.reshape(-1, x.shape[-1]).contiguous()
    bits = rows.view(getattr(torch, f"int{8 * x.itemsize}"))
    marks = bits.numpy()[:, :: x.shape[-1] // 32 | 1].sum(1)
    if len(set(marks.tolist())) > MOST_DISTINCT * len(marks):
        return product(x)
    first, place = map(torch.from_numpy, np.unique(marks, return_index=True, return_inverse=True)[1:])
    if not torch.equal(bits.index_select(0, first[place]), bits):
        return product(x)
    return product(rows.index_select(0, first)).index_select(0, place).view(*x.shape[:-1], -1)


def accelerate_training(module: nn.Module) -> None:
    """The same kernel for a frozen model that gradients pass through. It adds no copy of the weights."""
    from transformers.pytorch_utils import Conv1D

    for child in module.modules():
        if "forward" in vars(child) or not (type(child) is nn.Linear or isinstance(child, Conv1D)):
            continue
        weight = child.weight.detach() if type(child) is nn.Linear else child.weight.detach().T
        if weight.device.type == "cpu" and weight.dtype == torch.float32 and _suits_onednn(weight.dtype):
            vars(child)["forward"] = partial(_frozen_linear, weight=weight, back=weight.T, bias=child.bias)


def frozen_product(weight: Tensor) -> Callable[[Tensor], Tensor]:
    """x ↦ x·weight, with a gradient for x alone."""
    if weight.device.type != "cpu" or not _suits_onednn(weight.dtype):
        return lambda x: x @ weight
    return partial(_frozen_linear, weight=_packed(weight.T), back=_packed(weight), bias=None)


def _frozen_linear(x: Tensor, weight: Tensor, back: Tensor, bias: Tensor | None) -> Tensor:
    """`back` is the transpose of `weight`."""
    return _FrozenLinear.apply(x, weight, back, bias)


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, back: Tensor, bias: Tensor | None) -> Tensor:
        context.back = back
        return _linear(x.detach(), weight, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        return _linear(gradients[0], context.back, None), None, None, None


def _packed(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 128)


@cache
def _suits_onednn(dtype: torch.dtype) -> bool:
    """torch's operators for it are private, so they are used only if they still give a known product."""
    if not X86 or dtype not in (torch.float32, torch.bfloat16):
        return False
    x, weight, bias = (torch.arange(24, device="cpu") % 5).to(dtype).view(6, 4).split([1, 4, 1])
    try:
        if dtype == torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
            return False
        found = [_linear(x, each, bias[0]) for each in (weight, _packed(weight))]
        return all(torch.equal(each, x @ weight.T + bias) for each in found)
    except (AttributeError, RuntimeError, TypeError):
        return False


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
