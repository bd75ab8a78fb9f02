"""`short_attention` on a GPU: its launches and gradients, as custom operators that `torch.compile` calls unchanged."""

import math
from typing import Any

import torch
import triton
from torch import Tensor

from world_model.kernels import rotary, short_tiles
from world_model.kernels.shared import channels_adjacent, save_inputs, strides

ROWS = 64  # of a tile: what one Hopper matrix instruction takes
ROOMY = ((8, 0), (9, 0), (10, 0))  # the capabilities that allow a block 163 KiB of shared memory or more
SPAN = 4  # groups that a program takes in turn where they share keys


def _launch(q: Tensor, heads: int, window: int | None, span: int) -> tuple[tuple[int], dict[str, Any]]:
    """The grid, and the constants that a kernel is compiled for."""
    batch, groups, length, width = q.shape
    steps, columns = triton.next_power_of_2(length), max(16, triton.next_power_of_2(width // heads))
    problem = {"LENGTH": length, "HEADS": heads, "SIZE": width // heads, "WINDOW": window}
    # Eight warps were slower on an H100. One stage, since the kernels prefetch by hand.
    tile = {"SPAN": span, "STEPS": steps, "ROWS": ROWS, "COLUMNS": columns, "num_warps": 4, "num_stages": 1}
    return (batch * triton.cdiv(groups, span) * triton.cdiv(heads * steps, ROWS),), problem | tile


@torch.library.custom_op("scope::short_attention", mutates_args=())
def _forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_weight: Tensor,
    k_weight: Tensor,
    rotation: Tensor,
    q_scales: Tensor | None,
    k_scales: Tensor | None,
    heads: int,
    window: int | None,
    eps: float,
    span: int,
) -> Tensor:
    out = torch.empty_like(q)
    grid, options = _launch(q, heads, window, span)
    with torch.cuda.device_of(q):
        short_tiles.forward[grid](
            q, k, v, out, *strides(q, k, v, out),
            q_weight, k_weight, rotation, q_scales, k_scales, q.shape[1], eps, **options,
        )  # fmt: skip
    return out


def _empty_gradients(q: Tensor, k: Tensor, span: int) -> list[Tensor]:
    """Of q, then one for each span: of k, of v and of both weights."""
    batch, groups, length, width = q.shape
    spans = (groups + span - 1) // span
    keys, values = (torch.empty_like(k) if span == 1 else k.new_empty(batch, spans, length, width) for _ in range(2))
    return [torch.empty_like(q), keys, values, q.new_empty(batch * spans, 2, width, dtype=torch.float32)]


@torch.library.custom_op("scope::short_attention_backward", mutates_args=())
def _backward(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_weight: Tensor,
    k_weight: Tensor,
    rotation: Tensor,
    q_scales: Tensor | None,
    k_scales: Tensor | None,
    heads: int,
    window: int | None,
    eps: float,
    span: int,
) -> list[Tensor]:
    gradients = _empty_gradients(q, k, span)
    q_grad, k_grad, v_grad, weight_grads = gradients
    grid, options = _launch(q, heads, window, span)
    with torch.cuda.device_of(q):
        short_tiles.backward[grid](
            q, k, v, grad, *strides(q, k, v, grad),
            q_grad, k_grad, v_grad, *strides(q_grad, k_grad), weight_grads,
            q_weight, k_weight, rotation, q_scales, k_scales, q.shape[1], eps, **options,
        )  # fmt: skip
    return gradients


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    saved = q, k, _, q_weight, k_weight, rotation, q_scales, _ = ctx.saved_tensors
    heads, _, eps, _ = ctx.settings
    q_grad, k_grad, v_grad, weight_grads = _backward(channels_adjacent(grad), *saved, *ctx.settings)
    if k_grad.shape != k.shape:
        k_grad, v_grad = (x.sum(1, keepdim=True).to(x.dtype) for x in (k_grad, v_grad))
    if q_scales is None:
        q_weight_grad, k_weight_grad = weight_grads.sum(0).to(q_weight.dtype)
    else:
        q_grad, q_weight_grad = rotary.gradients(q_grad, q, q_weight, rotation, heads, eps)
        k_grad, k_weight_grad = rotary.gradients(k_grad, k, k_weight, rotation, heads, eps)
    return q_grad, k_grad, v_grad, q_weight_grad, k_weight_grad, *[None] * 7


_forward.register_fake(lambda q, *_: torch.empty_like(q))
_backward.register_fake(lambda grad, q, k, *rest: _empty_gradients(q, k, span=rest[-1]))
_forward.register_autograd(_differentiate, setup_context=save_inputs)


def _inverse_rms(x: Tensor, eps: float) -> Tensor:
    norm = torch.linalg.vector_norm(x.detach(), dim=-1, dtype=torch.float32)
    return torch.rsqrt(norm.square() / x.shape[-1] + eps).contiguous()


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
    roomy: bool = True,
) -> Tensor:
    """As its twin, for up to `ROWS` steps. The result has q's memory order.

    `roomy` says that the GPU has the shared memory of an A100. Most others allow a block 99 KiB.
    """
    if not roomy and q.shape[-1] > 64 * heads:  # A span of groups would keep too many tiles this wide.
        k, v = k.expand_as(q), v.expand_as(q)
    q, k, v = (channels_adjacent(x) for x in (q, k, v))
    one_tile = q.shape[2] <= ROWS >> math.ceil(math.log2(heads))
    scales = (None, None) if one_tile else (_inverse_rms(q, eps), _inverse_rms(k, eps))
    span = 1 if k.shape[1] == q.shape[1] else SPAN
    return _forward(q, k, v, q_weight, k_weight, rotation.contiguous(), *scales, heads, window, eps, span)
