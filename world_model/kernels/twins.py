"""The attention of a SCOPE block in plain PyTorch: the specification of each kernel, its test oracle and the CPU path."""

import torch
import torch.nn.functional as F
from torch import Tensor


def normalise_and_rotate(x: Tensor, weight: Tensor, rotation: Tensor, heads: int, eps: float) -> Tensor:
    """RMS norm over the whole width, then RoPE on adjacent pairs of each head: (..., width) -> (..., heads, head size).

    `rotation` holds (cos, sin) in its last axis, and broadcasts against (..., head size / 2, 2).
    """
    normed = F.rms_norm(x.float(), x.shape[-1:], weight.float(), eps)
    a, b = normed.unflatten(-1, (heads, -1, 2)).unbind(-1)
    cos, sin = rotation.unsqueeze(-3).unbind(-1)
    return torch.stack([a * cos - b * sin, a * sin + b * cos], -1).flatten(-2).to(x.dtype)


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
    batch, groups, length, _ = q.shape
    q = normalise_and_rotate(q, q_weight, rotation, heads, eps)
    k = normalise_and_rotate(k, k_weight, rotation, heads, eps)
    q, k, v = (x.expand_as(q).flatten(0, 1).transpose(1, 2) for x in (q, k, v.unflatten(-1, (heads, -1))))
    mask = None
    if window is not None:
        step = torch.arange(length, device=q.device)
        lag = step[:, None] - step
        mask = (lag >= 0) & (lag < window)
    return F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).reshape(batch, groups, length, -1)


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
    q = normalise_and_rotate(q, q_weight, rotation[:, None], heads, eps)
    rows = torch.arange(len(age), device=age.device)
    keys, values = cache[0], cache[1]
    keys[rows, :, :, age % window] = normalise_and_rotate(k, k_weight, rotation[:, None], heads, eps)
    values[rows, :, :, age % window] = v.unflatten(-1, (heads, -1))
    filled = (torch.arange(window, device=age.device) <= age[:, None])[:, None, None]
    keys, values = (x.expand(-1, q.shape[1], -1, -1, -1).flatten(1, 2) for x in (keys, values))
    return F.scaled_dot_product_attention(q.flatten(1, 2)[:, :, None], keys, values, filled).reshape(*q.shape[:2], -1)
