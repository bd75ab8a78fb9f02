"""Random numbers as a pure function of an integer key.

A `torch.Generator` gives a batch one stream, so a row's noise would depend on its neighbours and on the batch size.
Keys give each env row and each training clip a stream of its own, and need no state in a CUDA graph or a checkpoint.
"""

import math

import torch
from torch import Tensor

# SplitMix64's increment and multipliers, as signed 64-bit integers. Products wrap around by design.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_MULTIPLIERS = (0xBF58476D1CE4E5B9 - 2**64, 0x94D049BB133111EB - 2**64)


def _xor_shift(x: Tensor, bits: int) -> Tensor:
    return x ^ ((x >> bits) & (2 ** (64 - bits) - 1))


def derive(keys: Tensor, label: Tensor | int) -> Tensor:
    """New int64 keys, unrelated to `keys` and to those of any other `label`."""
    x = (keys ^ label) + _INCREMENT
    x = _xor_shift(x, 30) * _MULTIPLIERS[0]
    x = _xor_shift(x, 27) * _MULTIPLIERS[1]
    return _xor_shift(x, 31)


def uniform(keys: Tensor, *shape: int) -> Tensor:
    """float32 (len(keys), *shape), strictly between 0 and 1."""
    draws = derive(derive(keys, -1)[:, None], torch.arange(math.prod(shape), device=keys.device))
    return (((draws & (2**23 - 1)).float() + 0.5) / 2**23).view(len(keys), *shape)


def normal(keys: Tensor, *shape: int) -> Tensor:
    """Standard normal float32 (len(keys), *shape)."""
    return torch.erfinv(2 * uniform(keys, *shape) - 1) * math.sqrt(2)
