"""QK-norm and RoPE in Triton: the parts that the attention kernels share, and a kernel for long sequences."""

# Triton reads a parameter's annotation as an instruction, so only the constants have one.
# mypy: allow-untyped-defs, allow-incomplete-defs

import math

import torch
import triton
import triton.language as tl
from torch import Tensor


def channels_adjacent(x: Tensor) -> Tensor:
    """The kernels take any strides but the last."""
    return x if x.stride(-1) == 1 else x.contiguous()


@triton.jit
def pairs(x):
    """The even and the odd channels of a (rows, channels) tile. Neighbours share a thread, so this moves no data."""
    return tl.split(tl.reshape(x, (x.shape[0], x.shape[1] // 2, 2)))


@triton.jit
def rotate(x, cos, sin):
    """Turns each pair of channels. x: (rows, channels). cos, sin: (rows, channels / 2)."""
    a, b = pairs(x)
    return tl.reshape(tl.join(a * cos - b * sin, a * sin + b * cos), x.shape)


@triton.jit
def prepare_heads(x, weight, cos, sin, eps, WIDTH: tl.constexpr, STACK: tl.constexpr):
    """Norms and turns a tile in which each STACK rows are the heads of one token."""
    values = x.to(tl.float32)
    by_token = tl.reshape(tl.sum(values * values, 1), (x.shape[0] // STACK, STACK))
    scale = tl.rsqrt(tl.sum(by_token, 1) * (1.0 / WIDTH) + eps)
    scale = tl.reshape(tl.broadcast_to(scale[:, None], by_token.shape), (x.shape[0], 1))
    return rotate(values * scale * weight.to(tl.float32), cos, sin).to(x.dtype)


@triton.jit
def prepare_token(
    x, out, weight, rotation, positions, repeats, eps,
    HEADS: tl.constexpr, SIZE: tl.constexpr, STACK: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    token = tl.program_id(0)
    head, column = tl.arange(0, STACK)[:, None], tl.arange(0, COLUMNS)[None, :]
    channel, mask = head * SIZE + column, (head < HEADS) & (column < SIZE)
    start = token.to(tl.int64) * (HEADS * SIZE)
    raw = tl.load(x + start + channel, mask, 0.0)
    cos, sin = pairs(tl.load(rotation + token // repeats % positions * SIZE + (head * 0 + column), mask, 0.0))
    result = prepare_heads(raw, tl.load(weight + channel, mask, 0.0), cos, sin, eps, HEADS * SIZE, STACK)
    tl.store(out + start + channel, result, mask)


@torch.library.custom_op("scope::normalise_and_rotate", mutates_args=())
def _prepare(x: Tensor, weight: Tensor, rotation: Tensor, repeats: int, heads: int, eps: float) -> Tensor:
    out, size = x.new_empty(x.shape), x.shape[-1] // heads
    stack, columns = triton.next_power_of_2(heads), triton.next_power_of_2(size)
    with torch.cuda.device_of(x):
        prepare_token[(x.numel() // x.shape[-1],)](
            x, out, weight, rotation, len(rotation), repeats, eps,
            HEADS=heads, SIZE=size, STACK=stack, COLUMNS=columns, num_warps=min(4, triton.cdiv(stack * columns, 256)),
        )  # fmt: skip
    return out


_prepare.register_fake(lambda x, *_: x.new_empty(x.shape))


def normalise_and_rotate(x: Tensor, weight: Tensor, rotation: Tensor, heads: int, eps: float) -> Tensor:
    """As its twin, without a gradient. The rotation's first axis is the only one that may hold several positions."""
    repeats = math.prod(x.shape[x.ndim - rotation.ndim + 2 : -1])
    return _prepare(x.contiguous(), weight, rotation.contiguous(), repeats, heads, eps).unflatten(-1, (heads, -1))
