"""`cached_attention` on a GPU. One query meets a few keys, so there is no matrix product: the cache is read once."""

# Triton reads a parameter's annotation as an instruction, so only the constants have one.
# mypy: allow-untyped-defs, allow-incomplete-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

from world_model.kernels.rotary import channels_adjacent, pairs, prepare_heads

TILE_VALUES = 1024  # eight for each thread of four warps: one 16-byte load


@triton.jit
def step(
    q, k, v, out, keys, values, q_strides, k_strides, v_strides, cache_strides,
    q_weight, k_weight, rotation, ages, groups, eps,
    HEADS: tl.constexpr, SIZE: tl.constexpr, WINDOW: tl.constexpr, SHARED: tl.constexpr,
    SPAN: tl.constexpr, STACK: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """A tile holds SPAN groups of one batch row: row `group * STACK + head`."""
    WIDTH: tl.constexpr = HEADS * SIZE
    spans = tl.cdiv(groups, SPAN)
    batch = (tl.program_id(0) // spans).to(tl.int64)
    row, column = tl.arange(0, SPAN * STACK)[:, None], tl.arange(0, COLUMNS)[None, :]
    group, head = tl.program_id(0) % spans * SPAN + row // STACK, row % STACK
    source = group * 0 if SHARED else group
    channel = head * SIZE + column
    mask = (group < groups) & (head < HEADS) & (column < SIZE)

    age = tl.load(ages + batch)
    query = tl.load(q + batch * q_strides[0] + (group * q_strides[1] + channel), mask, 0.0)
    key = tl.load(k + batch * k_strides[0] + (source * k_strides[1] + channel), mask, 0.0)
    value = tl.load(v + batch * v_strides[0] + (source * v_strides[1] + channel), mask, 0.0)
    cos, sin = pairs(tl.load(rotation + batch * SIZE + (row * 0 + column), mask, 0.0))
    query = prepare_heads(query, tl.load(q_weight + channel, mask, 0.0), cos, sin, eps, WIDTH, STACK)
    key = prepare_heads(key, tl.load(k_weight + channel, mask, 0.0), cos, sin, eps, WIDTH, STACK)
    query = query.to(tl.float32) * (1.4426950408889634 * SIZE**-0.5)

    # The new key never comes from the cache, so programs that share a ring need not wait for the one that writes it.
    ring = batch * cache_strides[0] + (source * cache_strides[1] + head * cache_strides[2] + column)
    newest, filled = (age % WINDOW).to(tl.int32), tl.minimum(age, WINDOW).to(tl.int32)
    best = tl.sum(query * key.to(tl.float32), 1)
    total = tl.full(best.shape, 1.0, tl.float32)
    attended = value.to(tl.float32)
    for ahead in tl.range(1, WINDOW, loop_unroll_factor=7):
        slot = (newest + ahead) % WINDOW
        wanted = slot <= tl.where(mask, filled, -1)
        old_key = tl.load(keys + ring + slot * cache_strides[3], wanted, 0.0)
        old_value = tl.load(values + ring + slot * cache_strides[3], wanted, 0.0)
        score = tl.where(slot <= filled, tl.sum(query * old_key.to(tl.float32), 1), float("-inf"))
        raised = tl.maximum(best, score)
        fade, odds = tl.exp2(best - raised), tl.exp2(score - raised)
        attended = attended * fade[:, None] + odds[:, None] * old_value.to(tl.float32)
        total, best = total * fade + odds, raised

    tl.store(out + batch * groups * WIDTH + (group * WIDTH + channel), attended * (1.0 / total)[:, None], mask)
    tl.store(keys + ring + newest * cache_strides[3], key, mask & (group == source))
    tl.store(values + ring + newest * cache_strides[3], value, mask & (group == source))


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
    stack, columns = triton.next_power_of_2(heads), triton.next_power_of_2(width // heads)
    span = max(1, TILE_VALUES // (stack * columns))
    out = q.new_empty(q.shape)
    with torch.cuda.device_of(q):
        step[(batch * triton.cdiv(groups, span),)](
            q, k, v, out, cache[0], cache[1], q.stride()[:2], k.stride()[:2], v.stride()[:2], cache.stride()[1:5],
            q_weight, k_weight, rotation, age, groups, eps,
            HEADS=heads, SIZE=width // heads, WINDOW=cache.shape[-2], SHARED=k.shape[1] == 1,
            SPAN=span, STACK=stack, COLUMNS=columns, num_warps=4 if stack * columns <= 2 * TILE_VALUES else 8,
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
