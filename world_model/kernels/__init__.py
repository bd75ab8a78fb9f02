"""The one place that chooses between a Triton kernel and its PyTorch twin. `twins` describes the arguments.

The kernels take half precision on NVIDIA GPUs since Ampere. `SCOPE_KERNELS=0` in the environment turns them off.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from world_model.kernels import twins
from world_model.kernels.twins import new_cache
from world_model.runtime.graphs import triton_obstacle

__all__ = [
    "cached_attention",
    "fuses_gelu",
    "linear_gelu",
    "new_cache",
    "normalise_and_rotate",
    "short_attention",
    "twins_only",
]

_enabled = torch.version.cuda is not None and triton_obstacle() is None and os.getenv("SCOPE_KERNELS") != "0"
if _enabled:
    from world_model.kernels import cached, rotary, short

MAX_HEAD_SIZE = 128  # a wider tile outgrows the registers
# On Hopper, cuDNN's attention is much faster than the FlashAttention-2 that PyTorch may choose.
FASTEST_FIRST = [
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
]


@contextmanager
def twins_only() -> Iterator[None]:
    """Runs the twins on every device. A CUDA graph keeps whichever it was captured with."""
    global _enabled
    before, _enabled = _enabled, False
    try:
        yield
    finally:
        _enabled = before


@torch.compiler.assume_constant_result
def _is_ampere_or_later(index: int) -> bool:
    return torch.cuda.get_device_capability(index) >= (8, 0)


@torch.compiler.assume_constant_result
def _is_roomy(index: int) -> bool:
    return torch.cuda.get_device_capability(index) in short.ROOMY


def _kernels_take(q: Tensor, heads: int) -> bool:
    fits = q.dtype in (torch.bfloat16, torch.float16) and q.shape[-1] <= heads * MAX_HEAD_SIZE
    return _enabled and q.is_cuda and fits and _is_ampere_or_later(q.device.index)


def normalise_and_rotate(x: Tensor, weight: Tensor, rotation: Tensor, heads: int, eps: float) -> Tensor:
    """QK-norm and RoPE along axis 2: (batch, groups, length, width) -> (batch, groups, length, heads, head size)."""
    chosen = rotary.normalise_and_rotate if _kernels_take(x, heads) else twins.normalise_and_rotate
    return chosen(x, weight, rotation, heads, eps)


def short_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_weight: Tensor,
    k_weight: Tensor,
    rotation: Tensor,
    heads: int,
    window: int | None,
    eps: float,
) -> Tensor:
    """Attention along axis 2, after QK-norm and RoPE. Long sequences go to the library's attention."""
    if not _kernels_take(q, heads):
        return twins.short_attention(q, k, v, q_weight, k_weight, rotation, heads, window, eps)
    if q.shape[2] <= short.ROWS:
        return short.short_attention(
            q, k, v, q_weight, k_weight, rotation, heads, window, eps, _is_roomy(q.device.index)
        )
    q = normalise_and_rotate(q, q_weight, rotation, heads, eps)
    k = normalise_and_rotate(k, k_weight, rotation, heads, eps)
    with sdpa_kernel(FASTEST_FIRST, set_priority=True):
        return twins.attend(q, k, v, window)


def cached_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_weight: Tensor,
    k_weight: Tensor,
    rotation: Tensor,
    heads: int,
    cache: Tensor,
    age: Tensor,
    eps: float,
) -> Tensor:
    """One step of windowed `short_attention` over a ring from `new_cache`, which it updates in place."""
    chosen = cached.cached_attention if _kernels_take(q, heads) and not q.requires_grad else twins.cached_attention
    return chosen(q, k, v, q_weight, k_weight, rotation, heads, cache, age, eps)


def fuses_gelu(x: Tensor, layer: nn.Module) -> bool:
    """Whether `linear_gelu` may stand in for `layer` and a GELU. It has no gradient, and knows neither LoRA nor FP8."""
    plain = type(layer) is nn.Linear and type(layer.weight) is nn.Parameter and layer.weight.dtype == x.dtype
    return _enabled and x.is_cuda and plain and not torch.is_grad_enabled()


@torch.library.custom_op("scope::linear_gelu", mutates_args=())
def linear_gelu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """cuBLAS applies the tanh GELU as it writes the product. An operator of its own, or the compiler would split it."""
    return torch._addmm_activation(bias, x.flatten(0, -2), weight.T, use_gelu=True).unflatten(0, x.shape[:-1])


linear_gelu.register_fake(lambda x, weight, bias: x.new_empty(*x.shape[:-1], weight.shape[0]))
