"""Wan's activation, and the MLP around it."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from world_model import kernels

SLOPE, CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715


class Gelu(nn.Module):
    """GELU in its tanh form. A CPU's tanh is slow, so there it is written with a sigmoid.

    The exact GELU is faster still, and stands in for bfloat16: it differs by at most 5e-4, where bfloat16 rounds a
    value of 1 by up to 4e-3.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu:
            return F.gelu(x, approximate="tanh")
        if x.dtype == torch.bfloat16:
            return F.gelu(x)
        return x * (x * torch.addcmul(x.new_tensor(SLOPE), x, x, value=SLOPE * CUBIC)).sigmoid_()


class FeedForward(nn.Sequential):
    def __init__(self, dim: int, hidden_dim: int) -> None:
        super().__init__(nn.Linear(dim, hidden_dim), Gelu(), nn.Linear(hidden_dim, dim))

    def forward(self, x: Tensor) -> Tensor:
        widen, activate, narrow = self
        if kernels.fuses_gelu(x, widen):
            return narrow(kernels.linear_gelu(x, widen.weight, widen.bias))
        return narrow(activate(widen(x)))
