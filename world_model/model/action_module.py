"""SCOPE's action module: sticks and buttons act on each place of the picture, through that place's own history."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from world_model import kernels
from world_model.kernels.twins import visible_steps
from world_model.model.activation import Gelu
from world_model.model.attention import Attention, Timeline, attend_over_time


class ActionWindows(NamedTuple):
    """The pad rows that each latent frame sees, as (batch, frames, rows, controls). None skips a path."""

    sticks: Tensor | None
    buttons: Tensor | None
    # 1 where a control is unlabelled or dropped. Its value is then 0, and the learned null action stands in.
    unknown_sticks: Tensor | None = None
    unknown_buttons: Tensor | None = None


class ActionCache(NamedTuple):
    """The rings of keys and values that one block keeps between steps."""

    sticks: Tensor
    buttons: Tensor


def zeroed[Layer: nn.Module](layer: Layer) -> Layer:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class ActionModule(nn.Module):
    """Both outputs start at zero, so adding the module leaves a pretrained backbone as it was.

    Parameters keep the release's names, in which the sticks are the "mouse" and the buttons the "keyboard".
    """

    def __init__(self, dim: int, heads: int, rows: int, null_action: bool, eps: float) -> None:
        super().__init__()
        self.heads, self.eps = heads, eps
        self.mouse_mlp = nn.ModuleList([nn.Linear(dim + 4 * rows, dim), Gelu(), nn.Linear(dim, dim), nn.LayerNorm(dim)])
        self.mouse_attn = Attention(dim, heads, eps)
        zeroed(self.mouse_attn.o)

        per_row = dim // rows
        self.keyboard_embed = nn.ModuleList([nn.Linear(6, per_row), nn.SiLU(), nn.Linear(per_row, per_row)])
        self.keyboard_q_proj = nn.Linear(dim, dim, bias=False)
        self.keyboard_kv_proj = nn.Linear(per_row * rows, 2 * dim, bias=False)
        self.keyboard_o_proj = zeroed(nn.Linear(dim, dim, bias=False))
        self.key_attn_q_norm, self.key_attn_k_norm = nn.RMSNorm(dim, eps), nn.RMSNorm(dim, eps)

        if null_action:
            self.null_sticks = zeroed(nn.Linear(4 * rows, dim, bias=False))
            self.null_buttons = zeroed(nn.Linear(6, per_row, bias=False))

    def forward(self, x: Tensor, actions: ActionWindows, timeline: Timeline, cache: ActionCache | None) -> Tensor:
        """x: (batch, frames, places, width)."""
        if actions.sticks is not None:
            steered = self._steer(x, actions.sticks, actions.unknown_sticks)
            x = x + self.mouse_attn.over_time(steered, timeline, None if cache is None else cache.sticks)
        if actions.buttons is not None:
            k, v = self._press(actions.buttons, actions.unknown_buttons).chunk(2, -1)
            norms = self.key_attn_q_norm, self.key_attn_k_norm
            ring = None if cache is None else cache.buttons
            q = self.keyboard_q_proj(x)
            if ring is None and self._folding_pays(*x.shape[1:]):
                return x + self._attend_folded(q, k, v, timeline)
            x = x + self.keyboard_o_proj(attend_over_time(q, k, v, norms, self.heads, timeline, ring))
        return x

    def _steer(self, x: Tensor, sticks: Tensor, unknown: Tensor | None) -> Tensor:
        join, activate, mix, norm = self.mouse_mlp
        assert isinstance(join, nn.Linear)
        # The layer reads [token, sticks]. Splitting its matrix handles the sticks once a frame, not once a token.
        token_weight, stick_weight = join.weight.split([x.shape[-1], sticks.shape[-2] * 4], 1)
        per_frame = F.linear(sticks.flatten(2), stick_weight, join.bias)
        if unknown is not None:
            per_frame = per_frame + self.null_sticks(unknown.flatten(2))
        return norm(mix(activate(F.linear(x, token_weight) + per_frame[:, :, None]))).to(x.dtype)

    def _press(self, buttons: Tensor, unknown: Tensor | None) -> Tensor:
        """Keys and values that all places share: (batch, frames, 1, 2 * width)."""
        embed, activate, mix = self.keyboard_embed
        rows = embed(buttons)
        if unknown is not None:
            rows = rows + self.null_buttons(unknown)
        return self.keyboard_kv_proj(mix(activate(rows)).flatten(2))[:, :, None]

    def _folding_pays(self, frames: int, places: int, width: int) -> bool:
        return 4 * frames * self.heads <= width and 8 * self.heads <= places

    def _attend_folded(self, q: Tensor, k: Tensor, v: Tensor, timeline: Timeline) -> Tensor:
        """The button attention with its output projection applied to the few values, not to the many tokens."""
        frames, heads = q.shape[1], self.heads
        q, k = (
            kernels.normalise_and_rotate(x.transpose(1, 2), norm.weight, timeline.rotation, heads, self.eps)
            for x, norm in ((q, self.key_attn_q_norm), (k, self.key_attn_k_norm))
        )
        q, k = q.transpose(1, 2), k.transpose(1, 2)
        own_channels = torch.eye(heads, dtype=v.dtype, device=v.device)[:, None, :, None]

        def by_head(x: Tensor) -> Tensor:
            """(batch, heads * frames, width): a row for each head of each frame, zero in the other heads' channels."""
            return (x.reshape(len(x), 1, frames, heads, -1) * own_channels).flatten(3).flatten(1, 2)

        scores = (q.flatten(3).flatten(1, 2) @ by_head(k).mT).view(*q.shape[:4], frames).float() * q.shape[-1] ** -0.5
        if timeline.window is not None:
            scores = scores.where(visible_steps(frames, timeline.window, q.device)[:, None, None], -torch.inf)
        chances = scores.softmax(-1).to(v.dtype).flatten(3).flatten(1, 2)
        return (chances @ self.keyboard_o_proj(by_head(v))).view(*q.shape[:3], -1)
