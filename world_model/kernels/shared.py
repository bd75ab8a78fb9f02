"""What all the kernels use: addressing strided tokens, and QK-norm, RoPE and softmax on a tile."""

# Triton reads a parameter's annotation as an instruction, so only the constants have one.
# mypy: allow-untyped-defs, allow-incomplete-defs

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

LOG2_E = tl.constexpr(1.4426950408889634)  # the hardware's exponential has base 2


def channels_adjacent(x: Tensor) -> Tensor:
    """The kernels take any strides but the last."""
    return x if x.stride(-1) == 1 else x.contiguous()


def strides(*tensors: Tensor) -> list[tuple[int, ...]]:
    """Of batch, group and step. A single group serves all, so its stride is 0."""
    return [(x.stride(0), x.stride(1) if x.shape[1] > 1 else 0, x.stride(2)) for x in tensors]


def save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    """For an operator whose tensors, some of them optional, come before its numbers."""
    count = next(index for index, value in enumerate(inputs) if not isinstance(value, Tensor | None))
    ctx.save_for_backward(*inputs[:count])
    ctx.settings = inputs[count:]


@triton.jit
def at(tensor, strides, batch, group, step, channel):
    return tensor + (batch * strides[0] + group * strides[1]) + (step * strides[2] + channel)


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
def softmax(scores, visible):
    """Over each row, of scores that are already multiplied by LOG2_E. Every row must see something."""
    scores = tl.where(visible, scores, float("-inf"))
    odds = tl.exp2(scores - tl.max(scores, 1)[:, None])
    return odds * (1.0 / tl.sum(odds, 1))[:, None]
