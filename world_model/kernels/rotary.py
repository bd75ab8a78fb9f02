"""`normalise_and_rotate` on a GPU, for attention that a library or a plain matrix product computes."""

# Triton reads a parameter's annotation as an instruction, so only the constants have one.
# mypy: allow-untyped-defs, allow-incomplete-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

from world_model.kernels.shared import at, channels_adjacent, pairs, prepare_heads, rotate, save_inputs, strides

TOKENS_PER_PROGRAM = 8  # in the backward pass, where each program adds up its own share of the weight's gradient


@triton.jit
def _token(index, groups, length):
    """The batch row, group and step of a token. Groups run fastest: neighbours then read the same rotation."""
    moment = index // groups
    return (moment // length).to(tl.int64), (index % groups).to(tl.int64), (moment % length).to(tl.int64)


@triton.jit
def prepare_token(
    x, out, x_strides, out_strides, weight, rotation, groups, length, eps,
    HEADS: tl.constexpr, SIZE: tl.constexpr, STACK: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    batch, group, step = _token(tl.program_id(0), groups, length)
    head, column = tl.arange(0, STACK)[:, None], tl.arange(0, COLUMNS)[None, :]
    channel, mask = head * SIZE + column, (head < HEADS) & (column < SIZE)
    raw = tl.load(at(x, x_strides, batch, group, step, channel), mask, 0.0)
    cos, sin = pairs(tl.load(rotation + step * SIZE + (head * 0 + column), mask, 0.0))
    result = prepare_heads(raw, tl.load(weight + channel, mask, 0.0), cos, sin, eps, HEADS * SIZE, STACK)
    tl.store(at(out, out_strides, batch, group, step, channel), result, mask)


@triton.jit
def unprepare_tokens(
    x, out_grad, x_grad, x_strides, out_strides, grad_strides, weight_grads, tokens,
    weight, rotation, groups, length, eps,
    HEADS: tl.constexpr, SIZE: tl.constexpr, STACK: tl.constexpr, COLUMNS: tl.constexpr, TOKENS: tl.constexpr,
):  # fmt: skip
    WIDTH: tl.constexpr = HEADS * SIZE
    head, column = tl.arange(0, STACK)[:, None], tl.arange(0, COLUMNS)[None, :]
    channel, mask = head * SIZE + column, (head < HEADS) & (column < SIZE)
    weights = tl.load(weight + channel, mask, 0.0).to(tl.float32)
    weight_grad = tl.zeros((STACK, COLUMNS), tl.float32)
    for turn in range(TOKENS):
        token = tl.program_id(0) * TOKENS + turn
        batch, group, step = _token(token, groups, length)
        present = token < tl.where(mask, tokens, 0)
        raw = tl.load(at(x, x_strides, batch, group, step, channel), present, 0.0)
        grad = tl.load(at(out_grad, out_strides, batch, group, step, channel), present, 0.0).to(tl.float32)
        cos, sin = pairs(tl.load(rotation + step * SIZE + (head * 0 + column), mask, 0.0))
        values, grad = raw.to(tl.float32), rotate(grad, cos, -sin)
        scale = tl.rsqrt(tl.sum(tl.sum(values * values, 1)) * (1.0 / WIDTH) + eps)
        normed = values * scale
        weight_grad += grad * normed
        grad *= weights
        # The norm ignores the length of x, so the gradient has no part along x.
        grad -= normed * (tl.sum(tl.sum(grad * normed, 1)) * (1.0 / WIDTH))
        tl.store(at(x_grad, grad_strides, batch, group, step, channel), (grad * scale).to(raw.dtype), present)
    tl.store(weight_grads + tl.program_id(0).to(tl.int64) * WIDTH + channel, weight_grad, mask)


def _tile(x: Tensor, heads: int, values_per_warp: int) -> dict[str, int]:
    size = x.shape[-1] // heads
    stack, columns = triton.next_power_of_2(heads), triton.next_power_of_2(size)
    warps = min(16, triton.cdiv(stack * columns, values_per_warp))
    return {"HEADS": heads, "SIZE": size, "STACK": stack, "COLUMNS": columns, "num_warps": warps}


@torch.library.custom_op("scope::normalise_and_rotate", mutates_args=())
def _forward(x: Tensor, weight: Tensor, rotation: Tensor, heads: int, eps: float) -> Tensor:
    out = torch.empty_like(x)
    with torch.cuda.device_of(x):
        prepare_token[(x.shape[:3].numel(),)](
            x, out, *strides(x, out), weight, rotation, *x.shape[1:3], eps, **_tile(x, heads, 1024)
        )
    return out


def _empty_gradients(x: Tensor) -> tuple[Tensor, Tensor]:
    batch, groups, length, width = x.shape
    programs = (batch * groups * length + TOKENS_PER_PROGRAM - 1) // TOKENS_PER_PROGRAM
    return torch.empty_like(x), x.new_empty(programs, width, dtype=torch.float32)


@torch.library.custom_op("scope::normalise_and_rotate_backward", mutates_args=())
def _backward(
    grad: Tensor, x: Tensor, weight: Tensor, rotation: Tensor, heads: int, eps: float
) -> tuple[Tensor, Tensor]:
    x_grad, weight_grads = _empty_gradients(x)
    with torch.cuda.device_of(x):
        unprepare_tokens[(len(weight_grads),)](
            x, grad, x_grad, *strides(x, grad, x_grad), weight_grads, x.shape[:3].numel(),
            weight, rotation, *x.shape[1:3], eps, **_tile(x, heads, 512), TOKENS=TOKENS_PER_PROGRAM,
        )  # fmt: skip
    return x_grad, weight_grads


def gradients(
    grad: Tensor, x: Tensor, weight: Tensor, rotation: Tensor, heads: int, eps: float
) -> tuple[Tensor, Tensor]:
    """From the gradient of the normed and turned x, those of x and of the weight."""
    x_grad, weight_grads = _backward(channels_adjacent(grad), x, weight, rotation, heads, eps)
    return x_grad, weight_grads.sum(0).to(weight.dtype)


_forward.register_fake(lambda x, *_: torch.empty_like(x))
_backward.register_fake(lambda grad, x, *_: _empty_gradients(x))
_forward.register_autograd(
    lambda ctx, grad: (*gradients(grad, *ctx.saved_tensors, *ctx.settings), None, None, None), setup_context=save_inputs
)


def normalise_and_rotate(x: Tensor, weight: Tensor, rotation: Tensor, heads: int, eps: float) -> Tensor:
    """As its twin, for x of shape (batch, groups, length, width). The result has x's memory order."""
    return _forward(channels_adjacent(x), weight, rotation.contiguous(), heads, eps).unflatten(-1, (heads, -1))
