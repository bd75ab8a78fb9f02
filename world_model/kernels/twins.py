"""The attention of a SCOPE block in plain PyTorch: each kernel's specification, its test oracle and the CPU path."""

import torch
import torch.nn.functional as F
from torch import Tensor

# Up to this length, a CPU's fused attention takes four or five times as long as plain products to learn in bfloat16.
FEW_STEPS = 64


def normalise_and_rotate(x: Tensor, weight: Tensor, rotation: Tensor, heads: int, eps: float) -> Tensor:
    """RMS norm over the whole width, then RoPE on adjacent pairs of each head: (..., width) -> (..., heads, head size).

    `rotation` holds (cos, sin) in its last axis, and broadcasts against (..., head size / 2, 2).
    """
    pairs = F.rms_norm(x.float(), x.shape[-1:], weight.float(), eps).unflatten(-1, (heads, -1, 2))
    rotation = rotation.unsqueeze(-3)
    if torch.compiler.is_compiling():
        (a, b), (cos, sin) = pairs.unbind(-1), rotation.unbind(-1)
        turned = torch.stack([a * cos - b * sin, a * sin + b * cos], -1)
    else:
        # One pass in place of seven, but the compiler cannot fuse complex numbers.
        turned = torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(rotation))
    return turned.flatten(-2).to(x.dtype)


def visible_steps(length: int, window: int, device: torch.device) -> Tensor:
    """bool (query, key): step i sees steps i - window + 1 to i."""
    step = torch.arange(length, device=device)
    lag = step[:, None] - step
    return (lag >= 0) & (lag < window)


def attend(q: Tensor, k: Tensor, v: Tensor, window: int | None) -> Tensor:
    """The library's attention. q, k: (batch, groups, length, heads, head size). v and the result end in width."""
    mask = None if window is None else visible_steps(q.shape[2], window, q.device)
    shape = q.shape
    q, k, v = (x.expand(shape).flatten(0, 1).transpose(1, 2) for x in (q, k, v.unflatten(-1, shape[-2:])))
    if q.is_cpu and q.requires_grad and shape[2] <= FEW_STEPS:
        scores = q @ k.mT * shape[-1] ** -0.5
        attended = (scores if mask is None else scores.masked_fill(~mask, -torch.inf)).softmax(-1) @ v
    else:
        attended = F.scaled_dot_product_attention(q, k, v, mask)
    return attended.transpose(1, 2).reshape(*shape[:3], -1)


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
    """Attention along `length`, after QK-norm and RoPE. With a `window`, step i sees steps i - window + 1 to i.

    q: (batch, groups, length, width), with any strides. k, v: the same, or with one group that all share.
    rotation: float32 (length, head size / 2, 2). Returns q's shape.
    """
    q = normalise_and_rotate(q, q_weight, rotation, heads, eps)
    return attend(q, normalise_and_rotate(k, k_weight, rotation, heads, eps), v, window)


def new_cache(batch: int, groups: int, window: int, heads: int, like: Tensor) -> Tensor:
    """An empty ring of keys and values for `cached_attention`. `like` is (width,), of the right dtype and device."""
    return like.new_zeros(2, batch, groups, heads, window, len(like) // heads)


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
    """One step of windowed `short_attention`. Writes k and v to the cache's slot `age % window`, then attends.

    q: (batch, groups, width). k, v: the same, or with one group. age: int64 (batch,), each row's steps so far.
    rotation: float32 (batch, head size / 2, 2), for position `age`. Returns q's shape.
    """
    window = cache.shape[-2]
    rows, slots, rotation = torch.arange(len(age), device=age.device), age % window, rotation[:, None]
    q = normalise_and_rotate(q, q_weight, rotation, heads, eps)
    keys, values = cache[0], cache[1]
    keys[rows, :, :, slots] = normalise_and_rotate(k, k_weight, rotation, heads, eps)
    values[rows, :, :, slots] = v.unflatten(-1, (heads, -1))
    # Groups that share a ring become the rows of one product. On so few keys a CPU's fused attention is slower.
    queries = q.unflatten(1, (k.shape[1], -1)).transpose(2, 3)
    empty = (torch.arange(window, device=age.device) > age[:, None])[:, None, None, None]
    scores = (queries @ keys.mT * q.shape[-1] ** -0.5).masked_fill(empty, -torch.inf)
    return _weighted_sums(scores.softmax(-1), values).transpose(2, 3).reshape(*q.shape[:2], -1)


def _weighted_sums(weights: Tensor, values: Tensor) -> Tensor:
    """`weights @ values`. On a CPU, thousands of one-row products are several times faster as bags of rows."""
    if weights.shape[-2] > 1 or not values.is_cpu:
        return weights @ values
    rows, weights = values.flatten(0, -2), weights.to(values.dtype)
    bags = torch.arange(len(rows)).view(-1, weights.shape[-1])
    sums = F.embedding_bag(bags, rows, mode="sum", per_sample_weights=weights.view(bags.shape))
    return sums.view(*weights.shape[:-1], -1)
