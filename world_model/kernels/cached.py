"""`cached_attention` on a GPU, as a custom operator that writes the cache in place."""

from typing import Any

import torch
import triton
from torch import Tensor

from world_model.kernels import cached_tiles
from world_model.kernels.shared import channels_adjacent

TILE_VALUES = 2048  # of `step`: two 16-byte loads for each thread of four warps
ROWS = 64  # of `shared_step`: what one Hopper matrix instruction takes


def _choose(heads: int, size: int, window: int, shared: bool) -> tuple[Any, dict[str, Any]]:
    """The kernel, and the constants that it is compiled for. A matrix product's sides are at least 16."""
    stack, columns = triton.next_power_of_2(heads), max(16, triton.next_power_of_2(size))
    options = {"HEADS": heads, "SIZE": size, "WINDOW": window, "STACK": stack, "COLUMNS": columns}
    if shared and stack * window <= ROWS:
        slots = max(triton.next_power_of_2(window), 16 // stack)
        return cached_tiles.shared_step, options | {"SLOTS": slots, "SPAN": ROWS // stack}
    span, warps = max(1, TILE_VALUES // (stack * columns)), 4 if stack * columns <= 2 * TILE_VALUES else 8
    return cached_tiles.step, options | {"SHARED": shared, "SPAN": span, "num_warps": warps}


@torch.library.custom_op("scope::cached_attention", mutates_args=("cache",))
def _step(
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
    batch, groups, width = q.shape
    kernel, options = _choose(heads, width // heads, cache.shape[-2], shared=k.shape[1] < groups)
    out = q.new_empty(q.shape)
    with torch.cuda.device_of(q):
        kernel[(batch * triton.cdiv(groups, options["SPAN"]),)](
            q, k, v, out, cache[0], cache[1], q.stride()[:2], k.stride()[:2], v.stride()[:2], cache.stride()[1:5],
            q_weight, k_weight, rotation, age, groups, eps, **options,
        )  # fmt: skip
    return out


_step.register_fake(lambda q, *_: q.new_empty(q.shape))


def cached_attention(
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
    """As its twin. It has no gradient."""
    q, k, v = (channels_adjacent(x) for x in (q, k, v))
    return _step(q, k, v, q_weight, k_weight, rotation.contiguous(), heads, cache, age.contiguous(), eps)
