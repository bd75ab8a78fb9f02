"""Wan's attention layer, and the three directions in which a SCOPE block uses it."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from world_model import kernels


class Timeline(NamedTuple):
    """Where the frames of a call lie in time."""

    rotation: Tensor  # (frames, head size / 2, 2), or when stepping (batch, head size / 2, 2)
    window: int | None  # how many frames a causal model sees, its own included
    age: Tensor | None  # when stepping, (batch,): each row's steps since its reset


def attend_over_time(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    norms: tuple[nn.RMSNorm, nn.RMSNorm],
    heads: int,
    timeline: Timeline,
    cache: Tensor | None,
) -> Tensor:
    """Each place attends to itself in other frames. q: (batch, frames, places, width); k and v may have one place."""
    q_weight, k_weight, eps = norms[0].weight, norms[1].weight, norms[0].eps
    assert eps is not None
    if cache is None or timeline.age is None:
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        attended = kernels.short_attention(q, k, v, q_weight, k_weight, timeline.rotation, heads, timeline.window, eps)
        return attended.transpose(1, 2)
    q, k, v = (x[:, 0] for x in (q, k, v))
    attended = kernels.cached_attention(q, k, v, q_weight, k_weight, timeline.rotation, heads, cache, timeline.age, eps)
    return attended[:, None]


class Attention(nn.Module):
    """Every method takes and returns tokens of shape (batch, frames, places, width)."""

    def __init__(self, dim: int, heads: int, eps: float) -> None:
        super().__init__()
        self.heads, self.eps = heads, eps
        self.q, self.k, self.v, self.o = (nn.Linear(dim, dim) for _ in range(4))
        self.norm_q, self.norm_k = nn.RMSNorm(dim, eps), nn.RMSNorm(dim, eps)

    def over_space(self, x: Tensor, rotation: Tensor) -> Tensor:
        """Self-attention within the span that `rotation` covers: one frame, or the whole clip."""
        spans = x.reshape(x.shape[0], -1, rotation.shape[0], x.shape[-1])
        q, k, v = self.q(spans), self.k(spans), self.v(spans)
        weights = self.norm_q.weight, self.norm_k.weight
        return self.o(kernels.short_attention(q, k, v, *weights, rotation, self.heads, None, self.eps)).view_as(x)

    def over_time(self, x: Tensor, timeline: Timeline, cache: Tensor | None) -> Tensor:
        norms = self.norm_q, self.norm_k
        return self.o(attend_over_time(self.q(x), self.k(x), self.v(x), norms, self.heads, timeline, cache))

    def over_text(self, x: Tensor, text: Tensor) -> Tensor:
        v = self.v(text)
        q, k = self.norm_q(self.q(x.flatten(1, 2))).to(v.dtype), self.norm_k(self.k(text)).to(v.dtype)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in (q, k, v))
        return self.o(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(x.shape))
