"""Wan's activation."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Gelu(nn.Module):
    """GELU in its tanh form. On a CPU the exact form is six times faster, so it stands in for bfloat16.

    The two differ by at most 5e-4, where bfloat16 rounds a value of 1 by up to 4e-3.
    """

    def forward(self, x: Tensor) -> Tensor:
        return F.gelu(x, approximate="none" if x.is_cpu and x.dtype == torch.bfloat16 else "tanh")
