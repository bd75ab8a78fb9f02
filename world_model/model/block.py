"""A Wan DiT block with SCOPE's action module in it, and the layers that read the last block."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from world_model.model.action_module import ActionCache, ActionModule, ActionWindows
from world_model.model.activation import FeedForward
from world_model.model.attention import Attention, Timeline


def modulate(x: Tensor, shift: Tensor, scale: Tensor, eps: float) -> Tensor:
    return torch.addcmul(shift, F.layer_norm(x, x.shape[-1:], eps=eps), 1 + scale).to(x.dtype)


class Block(nn.Module):
    def __init__(
        self, dim: int, ffn_dim: int, heads: int, eps: float, has_text: bool, action_module: ActionModule | None
    ) -> None:
        super().__init__()
        self.eps = eps
        # Rows: shift, scale and gate of the attention, then of the MLP. The gates start open.
        self.modulation = nn.Parameter(torch.tensor([0.0, 0, 1, 0, 0, 1]).view(1, 6, 1).repeat(1, 1, dim))
        self.self_attn = Attention(dim, heads, eps)
        if has_text:
            self.norm3 = nn.LayerNorm(dim, eps)
            self.cross_attn = Attention(dim, heads, eps)
        self.action_attn = action_module
        self.ffn = FeedForward(dim, ffn_dim)

    def forward(
        self,
        x: Tensor,
        modulation: Tensor,
        text: Tensor | None,
        actions: ActionWindows,
        rotation: Tensor,
        timeline: Timeline,
        cache: ActionCache | None,
    ) -> Tensor:
        """x: (batch, frames, places, width). modulation: (batch, frames, 6, width). text: (batch, words, width)."""
        shift, scale, gate, ffn_shift, ffn_scale, ffn_gate = (self.modulation + modulation).to(x.dtype).split(1, 2)
        x = torch.addcmul(x, gate, self.self_attn.over_space(modulate(x, shift, scale, self.eps), rotation)).to(x.dtype)
        if text is not None:
            x = x + self.cross_attn.over_text(self.norm3(x), text)
        if self.action_attn is not None:
            x = self.action_attn(x, actions, timeline, cache)
        return torch.addcmul(x, ffn_gate, self.ffn(modulate(x, ffn_shift, ffn_scale, self.eps))).to(x.dtype)


class LatentHead(nn.Module):
    def __init__(self, dim: int, patch_values: int, eps: float) -> None:
        super().__init__()
        self.eps = eps
        self.modulation = nn.Parameter(torch.zeros(1, 2, dim))
        self.head = nn.Linear(dim, patch_values)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        """x: (batch, frames, places, width). time: (batch, frames, width)."""
        shift, scale = (self.modulation + time[:, :, None]).to(x.dtype).split(1, 2)
        return self.head(modulate(x, shift, scale, self.eps))


class OutcomeHead(nn.Module):
    """The logits of reward and death, then of any further bands of reward: (batch, frames, 2 + further_bands)."""

    def __init__(self, dim: int, eps: float, further_bands: int = 0) -> None:
        super().__init__()
        self.eps = eps
        self.evidence = nn.Linear(dim, dim // 2)
        self.logits = nn.Linear(dim // 2, 2)
        self.further = nn.ModuleList(nn.Linear(dim // 2, 1) for _ in range(further_bands))

    def forward(self, x: Tensor) -> Tensor:
        # A maximum, since a kill or a pickup shows in one place and a mean would dilute it.
        evidence = self.evidence(F.layer_norm(x, x.shape[-1:], eps=self.eps)).amax(2)
        # A band is added with weights of zero, and must then pay next to nothing.
        return torch.cat([self.logits(evidence), *(band(evidence) - 10 for band in self.further)], -1)


def split_outcomes(outcomes: Tensor) -> tuple[Tensor, Tensor]:
    """The head's last axis as the reward's bands, (..., bands), and death, (...)."""
    return torch.cat([outcomes[..., :1], outcomes[..., 2:]], -1), outcomes[..., 1]
