"""The SCOPE diffusion transformer. The released model and the small streaming worlds are configurations of it."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from diffusers.configuration_utils import ConfigMixin, register_to_config
from diffusers.models.modeling_utils import ModelMixin
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from world_model import kernels
from world_model.model import positions
from world_model.model.action_module import ActionCache, ActionModule, ActionWindows, zeroed
from world_model.model.attention import Timeline
from world_model.model.block import Block, LatentHead, OutcomeHead
from world_model.model.mover import Drawing, Glance, Mover
from world_model.model.shards import read_denoiser
from world_model.pad import BUTTONS, CONTROLS, STICKS
from world_model.runtime.errors import InputError
from world_model.runtime.graphs import fused

PATCH = 2


class Prediction(NamedTuple):
    latents: Tensor  # (batch, channels, frames, height, width): the velocity or the clean latent, as configured
    outcomes: Tensor | None  # (batch, frames, 2): the logits of reward and death
    drawing: Drawing | None = None  # how a model that moves frames came by its latents


class Cache(NamedTuple):
    """What a causal model remembers between steps. Setting a row's age to 0 makes it forget."""

    blocks: Sequence[ActionCache | None]
    age: Tensor  # int64 (batch,); the caller advances it after a frame's last pass


class ScopeTransformer(ModelMixin, ConfigMixin):
    """A Wan DiT with SCOPE's action module in each block. The defaults are the release's.

    Args:
        text_dim: the width of the text encoder's output, or None for a model without text.
        frames_per_latent: video frames, and so pad rows, to a latent frame.
        action_window: how many latent frames' worth of pad rows each latent frame sees.
        action_injection: "module" is SCOPE's; "global" adds the pad to the time embedding, as most video models do.
        null_action: learn a stand-in for unknown controls, which action dropout and Action-CFG need.
        causal_window: makes the model causal. Self-attention stays within a frame, and the action paths see this
            many frames, their own included.
        past_latents: how many preceding clean latents are joined by channel to the noisy one.
        grid: (rows, columns) of tokens, for learned positions beside RoPE.
        outcomes: add the reward and death head.
        further_bands: its logits for rewards beyond the range that it first learned (see `world_model.rewards`).
        mover_width: makes the model move its last frame instead of denoising a new one, through convolutions this
            wide before and after the blocks (see `world_model.model.mover`). Its latents are a `PixelCodec`'s.
        scenes: those that the model can be told it is in, so that one does not turn into another.
        keeps_past: let each value of a clean latent be taken from the last, so that what stands still need not drift.
    """

    @register_to_config
    def __init__(
        self,
        dim: int = 3072,
        ffn_dim: int = 14336,
        num_heads: int = 24,
        num_layers: int = 30,
        latent_channels: int = 48,
        text_dim: int | None = 4096,
        freq_dim: int = 256,
        eps: float = 1e-6,
        frames_per_latent: int = 4,
        action_window: int = 4,
        action_injection: Literal["module", "global", "both"] = "module",
        null_action: bool = False,
        causal_window: int | None = None,
        past_latents: int = 0,
        grid: tuple[int, int] | None = None,
        prediction: Literal["velocity", "clean"] = "velocity",
        outcomes: bool = False,
        further_bands: int = 0,
        mover_width: int = 0,
        scenes: Sequence[str] = (),
        keeps_past: bool = False,
    ) -> None:
        super().__init__()
        self.action_rows = frames_per_latent * action_window
        self.checkpoint_activations = False
        self.mover = Mover(mover_width, dim, grid, self.action_rows) if mover_width and grid else None
        if self.mover is None:
            self.patch_embedding = nn.Conv3d(latent_channels, dim, (1, PATCH, PATCH), (1, PATCH, PATCH))
        if past_latents and self.mover is None:
            self.past_embedding = nn.Linear(past_latents * latent_channels * PATCH**2, dim, bias=False)
        if grid is not None:
            self.position_embedding = nn.Parameter(0.3 * torch.randn(grid[0] * grid[1], dim))
        if text_dim is not None:
            self.text_embedding = nn.Sequential(nn.Linear(text_dim, dim), nn.GELU("tanh"), nn.Linear(dim, dim))
        self.time_embedding = nn.Sequential(nn.Linear(freq_dim, dim), nn.SiLU(), nn.Linear(dim, dim))
        self.time_projection = nn.Sequential(nn.SiLU(), zeroed(nn.Linear(dim, 6 * dim)))
        if action_injection != "module":
            pad_values = 2 * len(CONTROLS) * self.action_rows
            self.pad_embedding = nn.Sequential(nn.Linear(pad_values, dim), nn.SiLU(), nn.Linear(dim, dim))

        def action_module() -> ActionModule | None:
            wanted = action_injection != "global"
            return ActionModule(dim, num_heads, self.action_rows, null_action, eps) if wanted else None

        self.blocks = nn.ModuleList(
            Block(dim, ffn_dim, num_heads, eps, text_dim is not None, action_module()) for _ in range(num_layers)
        )
        if self.mover is None:
            self.head = LatentHead(dim, latent_channels * PATCH**2, eps)
        self.outcome_head = OutcomeHead(dim, eps, further_bands) if outcomes else None
        if scenes:  # Flat, so that Muon leaves it to Adam.
            self.scene_embedding = nn.Parameter(torch.zeros(1, len(scenes), dim))
        if keeps_past:
            self.keep = zeroed(nn.Linear(dim, latent_channels * PATCH**2))

    @classmethod
    def from_release(cls, folder: str | Path) -> "ScopeTransformer":
        """The denoiser of a SCOPE release folder."""
        return read_denoiser(cls, folder)

    def compile_blocks(self) -> None:
        """Fuses pointwise work on a GPU. The blocks are alike, so they share one compilation."""
        for block in self.blocks:
            block.forward = fused(type(block).forward.__get__(block), self.device)
        if self.config.causal_window is not None:  # Only beside blocks this small do the two ends take any time.
            self._embed = fused(type(self)._embed.__get__(self), self.device)  # type: ignore[method-assign]
            self._read = fused(type(self)._read.__get__(self), self.device)  # type: ignore[method-assign]

    def new_cache(self, batch: int, places: int, dtype: torch.dtype) -> Cache:
        like = torch.empty(self.config.dim, dtype=dtype, device=self.device)

        def ring(groups: int) -> Tensor:
            return kernels.new_cache(batch, groups, self.config.causal_window, self.config.num_heads, like)

        rings = [None if block.action_attn is None else ActionCache(ring(places), ring(1)) for block in self.blocks]
        return Cache(rings, torch.zeros(batch, dtype=torch.int64, device=self.device))

    def forward(
        self,
        latents: Tensor,
        timesteps: Tensor,
        text: Tensor | None = None,
        sticks: Tensor | None = None,
        buttons: Tensor | None = None,
        known: Tensor | None = None,
        past: Tensor | None = None,
    ) -> Tensor:
        """The latents of `predict`, which describes the arguments."""
        return self.predict(latents, timesteps, text, sticks, buttons, known, past).latents

    def predict(
        self,
        latents: Tensor,
        timesteps: Tensor,
        text: Tensor | None = None,
        sticks: Tensor | None = None,
        buttons: Tensor | None = None,
        known: Tensor | None = None,
        past: Tensor | None = None,
        cache: Cache | None = None,
        scene: Tensor | None = None,
    ) -> Prediction:
        """One denoising pass over a clip, or with a `cache` over the next frame.

        Args:
            latents: noisy, (batch, channels, frames, height, width).
            timesteps: (batch, frames), from 0 (clean) to 1000 (noise).
            text: the text encoder's output, (batch, words, text_dim).
            sticks: (batch, rows, 4). A bidirectional model takes a row for each video frame. A causal one takes the
                `action_rows` that lead to its first latent frame, and `frames_per_latent` more for each further one.
            buttons: (batch, rows, 6), 0 or 1. Leaving out sticks or buttons skips that path.
            known: bool (batch, rows, 10). Where False, the null action stands in.
            past: (batch, past_latents * channels, frames, height, width): each frame's predecessors, oldest first.
            scene: (batch,), from `scene_numbers`.
        """
        age = None if cache is None else cache.age
        x, time, glance, conditions = self._embed(latents, timesteps, text, sticks, buttons, known, past, age, scene)
        for index, block in enumerate(self.blocks):
            ring = None if cache is None else cache.blocks[index]
            if self.checkpoint_activations and torch.is_grad_enabled():
                x = checkpoint(block, x, *conditions, ring, use_reentrant=False, preserve_rng_state=False)
            else:
                x = block(x, *conditions, ring)
        return self._read(x, time, glance, past, latents.shape)

    def _embed(
        self,
        latents: Tensor,
        timesteps: Tensor,
        text: Tensor | None,
        sticks: Tensor | None,
        buttons: Tensor | None,
        known: Tensor | None,
        past: Tensor | None,
        age: Tensor | None,
        scene: Tensor | None,
    ) -> tuple[Tensor, Tensor, Glance | None, tuple[Tensor, Tensor | None, ActionWindows, Tensor, Timeline]]:
        """The tokens, the time embedding, what a mover saw, and what every block is given beside the tokens."""
        config, dtype = self.config, self.get_parameter("time_embedding.0.weight").dtype
        _, _, frames, height, width = latents.shape
        (rows, columns), head_size = config.grid or (height // PATCH, width // PATCH), config.dim // config.num_heads

        if text is not None:
            text = self.text_embedding(text.to(dtype))
        actions = self._action_windows(sticks, buttons, known, frames, dtype)
        time = self.time_embedding(positions.sinusoid(timesteps, config.freq_dim).to(dtype))
        if config.action_injection != "module":
            time = time + self.pad_embedding(torch.cat([part for part in actions if part is not None], -1).flatten(2))
        if config.scenes and scene is not None:
            time = time + F.pad(self.scene_embedding[0], (0, 0, 1, 0))[scene, None].to(time.dtype)
        modulation = self.time_projection(time).unflatten(-1, (6, -1))
        if self.mover is None:
            weight, bias, glance = self.patch_embedding.weight.flatten(1), self.patch_embedding.bias, None
            x = F.linear(_patches(latents.to(dtype)), weight, bias)
            if past is not None:
                x = x + self.past_embedding(_patches(past.to(dtype)))
        else:
            assert past is not None and actions.sticks is not None
            x, glance = self.mover.look(*(part.flatten(0, 1) for part in (past.transpose(1, 2), actions.sticks, time)))
            x = x.unflatten(0, (-1, frames))
        if config.grid is not None:
            x = x + self.position_embedding.to(x.dtype)

        span = frames if config.causal_window is None else 1
        rotation = positions.grid_rotation(span, rows, columns, head_size, x.device)
        moments = torch.arange(frames, device=x.device) if age is None else age
        timeline = Timeline(positions.rotation(moments, head_size), config.causal_window, age)
        return x, time, glance, (modulation, text, actions, rotation, timeline)

    def _read(
        self, x: Tensor, time: Tensor, glance: Glance | None, past: Tensor | None, shape: torch.Size
    ) -> Prediction:
        batch, channels, frames, height, width = shape
        outcomes = None if self.outcome_head is None else self.outcome_head(x)
        if self.mover is not None and glance is not None:
            drawing = self.mover.draw(x.flatten(0, 1), glance, time.flatten(0, 1))
            return Prediction(drawing.frames.unflatten(0, (batch, frames)).transpose(1, 2), outcomes, drawing)

        def as_latents(patches: Tensor) -> Tensor:
            cells = patches.view(batch, frames, height // PATCH, width // PATCH, PATCH, PATCH, -1)
            return cells.permute(0, 6, 1, 2, 4, 3, 5).reshape(shape)

        output = as_latents(self.head(x, time))
        if self.config.keeps_past and past is not None:
            kept = as_latents(self.keep(F.layer_norm(x, x.shape[-1:])))
            output = torch.addcmul(output, kept, past[:, -channels:] - output)
        return Prediction(output, outcomes)

    def _action_windows(
        self, sticks: Tensor | None, buttons: Tensor | None, known: Tensor | None, frames: int, dtype: torch.dtype
    ) -> ActionWindows:
        config = self.config
        if known is not None and not config.null_action:
            raise InputError("This model has no null action, so it cannot take `known`")

        def windows(rows: Tensor) -> Tensor:
            lead = self.action_rows if config.causal_window is None else 0
            needed = self.action_rows - lead + config.frames_per_latent * (frames - 1)
            if rows.shape[1] < max(needed, 1):
                raise InputError(f"Expected at least {needed} pad rows for {frames} latent frames, got {rows.shape[1]}")
            if lead:
                rows = torch.cat([rows[:, :1].expand(-1, lead, -1), rows], 1)
            return rows.to(dtype).unfold(1, self.action_rows, config.frames_per_latent)[:, :frames].mT.contiguous()

        def path(values: Tensor | None, controls: slice) -> tuple[Tensor | None, Tensor | None]:
            if values is None or not config.null_action:
                return None if values is None else windows(values), None
            unknown = torch.zeros_like(values, dtype=torch.bool) if known is None else ~known[..., controls]
            return windows(values.masked_fill(unknown, 0)), windows(unknown)

        (sticks, unknown_sticks), (buttons, unknown_buttons) = path(sticks, STICKS), path(buttons, BUTTONS)
        return ActionWindows(sticks, buttons, unknown_sticks, unknown_buttons)


def scene_numbers(config: Any, names: Iterable[str]) -> Tensor:
    """From 1, by a transformer's config. A scene that it does not know gets 0, which tells it nothing."""
    numbers = {name: number for number, name in enumerate(config.scenes, 1)}
    return torch.tensor([numbers.get(name, 0) for name in names])


def _patches(latents: Tensor) -> Tensor:
    """(batch, channels, frames, height, width) -> (batch, frames, places, channels * 4)."""
    cells = latents.unflatten(4, (-1, PATCH)).unflatten(3, (-1, PATCH))
    return cells.permute(0, 2, 3, 5, 1, 4, 6).flatten(4).flatten(2, 3)
