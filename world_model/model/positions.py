"""Sinusoids for the noise level, and rotary tables for places and times."""

import math

import torch
from torch import Tensor


def _angles(positions: Tensor, channels: int) -> Tensor:
    # float64: an episode may run for millions of steps, where float32 would lose the phase. Apple GPUs lack it.
    dtype = torch.float32 if positions.device.type == "mps" else torch.float64
    exponents = torch.arange(0, channels, 2, dtype=dtype, device=positions.device) / channels
    return positions.to(dtype)[..., None] * torch.exp(-math.log(10000) * exponents)


def sinusoid(timesteps: Tensor, channels: int) -> Tensor:
    """float32 (..., channels): the cosines, then the sines."""
    angles = _angles(timesteps, channels)
    return torch.cat([angles.cos(), angles.sin()], -1).float()


def rotation(positions: Tensor, channels: int) -> Tensor:
    """float32 (..., channels / 2, 2): the (cos, sin) by which RoPE turns each pair of channels."""
    angles = _angles(positions, channels)
    return torch.stack([angles.cos(), angles.sin()], -1).float()


def grid_rotation(frames: int, rows: int, columns: int, head_size: int, device: torch.device) -> Tensor:
    """(frames * rows * columns, head_size / 2, 2): each head is split between frame, row and column."""
    side = 2 * (head_size // 6)
    axes = torch.meshgrid(*(torch.arange(size, device=device) for size in (frames, rows, columns)), indexing="ij")
    shares = (head_size - 2 * side, side, side)
    return torch.cat([rotation(axis.flatten(), share) for axis, share in zip(axes, shares, strict=True)], -2)
