"""The Triton kernels of `cached_attention`. A tile holds SPAN groups of one batch row: row `group * STACK + head`."""

# Triton reads a parameter's annotation as an instruction, so only the constants have one.
# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from world_model.kernels.shared import LOG2_E, pairs, prepare_heads, softmax


@triton.jit
def step(
    q, k, v, out, keys, values, q_strides, k_strides, v_strides, cache_strides,
    q_weight, k_weight, rotation, ages, groups, eps,
    HEADS: tl.constexpr, SIZE: tl.constexpr, WINDOW: tl.constexpr, SHARED: tl.constexpr,
    SPAN: tl.constexpr, STACK: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """One query meets a few keys of its own, so there is no matrix product: the work is to read the cache once."""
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
    query = query.to(tl.float32) * (LOG2_E * SIZE**-0.5)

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


@triton.jit
def shared_step(
    q, k, v, out, keys, values, q_strides, k_strides, v_strides, cache_strides,
    q_weight, k_weight, rotation, ages, groups, eps,
    HEADS: tl.constexpr, SIZE: tl.constexpr, WINDOW: tl.constexpr, SLOTS: tl.constexpr,
    SPAN: tl.constexpr, STACK: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """All groups meet one small ring, which is a second tile: row `slot * STACK + head`. One product serves all."""
    WIDTH: tl.constexpr = HEADS * SIZE
    spans = tl.cdiv(groups, SPAN)
    batch, span = (tl.program_id(0) // spans).to(tl.int64), tl.program_id(0) % spans
    row, ring_row = tl.arange(0, SPAN * STACK)[:, None], tl.arange(0, SLOTS * STACK)[:, None]
    column = tl.arange(0, COLUMNS)[None, :]
    group, head, slot, ring_head = span * SPAN + row // STACK, row % STACK, ring_row // STACK, ring_row % STACK
    channel, ring_channel = head * SIZE + column, ring_head * SIZE + column
    mask, ring_mask = (group < groups) & (head < HEADS) & (column < SIZE), (ring_head < HEADS) & (column < SIZE)

    query = tl.load(q + batch * q_strides[0] + (group * q_strides[1] + channel), mask, 0.0)
    key = tl.load(k + batch * k_strides[0] + ring_channel, ring_mask, 0.0)
    value = tl.load(v + batch * v_strides[0] + ring_channel, ring_mask, 0.0)
    age = tl.load(ages + batch)
    newest, last = (age % WINDOW).to(tl.int32), tl.minimum(age, WINDOW - 1).to(tl.int32)
    ring = batch * cache_strides[0] + (ring_head * cache_strides[2] + slot * cache_strides[3] + column)
    old_keys = tl.load(keys + ring, ring_mask & (slot <= last) & (slot != newest), 0.0)
    old_values = tl.load(values + ring, ring_mask & (slot <= last) & (slot != newest), 0.0)

    cos, sin = pairs(tl.load(rotation + batch * SIZE + (row * 0 + column), mask, 0.0))
    query = prepare_heads(query, tl.load(q_weight + channel, mask, 0.0), cos, sin, eps, WIDTH, STACK)
    cos, sin = pairs(tl.load(rotation + batch * SIZE + (ring_row * 0 + column), ring_mask, 0.0))
    key = prepare_heads(key, tl.load(k_weight + ring_channel, ring_mask, 0.0), cos, sin, eps, WIDTH, STACK)
    writes = ring_mask & (slot == tl.where(span == 0, newest, -1))
    tl.store(keys + ring, key, writes)
    tl.store(values + ring, value, writes)

    other = tl.arange(0, SLOTS * STACK)[None, :]
    scores = tl.dot(query, tl.trans(tl.where(slot == newest, key, old_keys))) * (LOG2_E * SIZE**-0.5)
    chances = softmax(scores, (other % STACK == head) & (other // STACK <= last))
    attended = tl.dot(chances.to(value.dtype), tl.where(slot == newest, value, old_values))
    tl.store(out + batch * groups * WIDTH + (group * WIDTH + channel), attended.to(value.dtype), mask)
