"""Wan's activation, and the MLP around it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from world_model import kernels


class Gelu(nn.Module):
    """GELU in its tanh form. On a CPU the exact form is six times faster, so it stands in for bfloat16.

    The two differ by at most 5e-4, where bfloat16 rounds a value of 1 by up to 4e-3.
    """

    def forward(self, x: Tensor) -> Tensor:
        return F.gelu(x, approximate="none" if x.is_cpu and x.dtype == torch.bfloat16 else "tanh")


class FeedForward(nn.Sequential):
    def __init__(self, dim: int, hidden_dim: int) -> None:
        super().__init__(nn.Linear(dim, hidden_dim), Gelu(), nn.Linear(hidden_dim, dim))

    def forward(self, x: Tensor) -> Tensor:
        widen, activate, narrow = self
        if kernels.fuses_gelu(x, widen):
            return narrow(kernels.linear_gelu(x, widen.weight, widen.bias))
        return narrow(activate(widen(x)))
