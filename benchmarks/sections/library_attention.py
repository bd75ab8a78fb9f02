"""What the kernels compute, written for PyTorch's two fused attentions. Shared keys are never repeated."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.flex_attention import flex_attention

from world_model.kernels.twins import normalise_and_rotate

Visible = Callable[[Tensor, Tensor, Tensor], Tensor]  # of the indices of batch, query and key
Attend = Callable[[Tensor, Tensor, Tensor, Visible | None], Tensor]


def sdpa(q: Tensor, k: Tensor, v: Tensor, visible: Visible | None) -> Tensor:
    batch, query, key = (torch.arange(size, device=q.device) for size in (len(q), q.shape[2], k.shape[2]))
    mask = None if visible is None else visible(batch[:, None, None, None], query[:, None], key)
    return F.scaled_dot_product_attention(q, k, v, mask)


def flex(q: Tensor, k: Tensor, v: Tensor, visible: Visible | None) -> Tensor:
    # All keys fit one block, so a block mask would have nothing to skip.
    def hide(score: Tensor, batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return score if visible is None else torch.where(visible(batch, query, key), score, -torch.inf)

    attended = flex_attention(q, k, v, hide)
    assert isinstance(attended, Tensor)
    return attended


def short_attention(
    attend: Attend,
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
    shape, length = q.shape, q.shape[2]
    sequences = k.shape[0] * k.shape[1]
    q, k = (normalise_and_rotate(x, weight, rotation, heads, eps) for x, weight in ((q, q_weight), (k, k_weight)))
    q, k, v = (x.reshape(sequences, -1, heads, shape[-1] // heads).transpose(1, 2) for x in (q, k, v))

    def in_window(batch: Tensor, query: Tensor, key: Tensor) -> Tensor:
        assert window is not None
        return (key <= query % length) & (query % length - key < window)

    return attend(q, k, v, None if window is None else in_window).transpose(1, 2).reshape(shape)


def cached_attention(
    attend: Attend,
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
    shape, rings = q.shape, k.shape[1]
    q, k = (normalise_and_rotate(x, w, rotation[:, None], heads, eps) for x, w in ((q, q_weight), (k, k_weight)))
    rows = torch.arange(len(age), device=age.device)
    cache[:, rows, :, :, age % cache.shape[-2]] = torch.stack([k, v.unflatten(-1, (heads, -1))], 1)
    queries = q.unflatten(1, (rings, -1)).transpose(2, 3).flatten(1, 2)
    keys, values = cache.flatten(2, 3)
    attended = attend(queries, keys, values, lambda batch, query, key: key <= age[batch])
    return attended.unflatten(1, (rings, heads)).transpose(2, 3).reshape(shape)
