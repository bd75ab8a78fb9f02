"""The Triton kernels of `short_attention`.

A general attention kernel gives each head a tile of 64 or more steps, and on a short sequence most of it is padding.
Here a tile stacks the heads of one sequence: row `head * STEPS + step`, under a block-diagonal mask. One product then
serves several heads, and a whole sequence needs no running softmax.

If the tile holds every head it also holds the whole width, and the RMS norm happens in place. Otherwise the caller
passes each step's inverse RMS as `*_scales`, and takes the gradients back through RoPE and the norm itself.

A program takes SPAN groups in turn. SPAN exceeds 1 only where groups share their keys, which it then prepares once.
"""

# Triton reads a parameter's annotation as an instruction, so only the constants have one.
# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from world_model.kernels.shared import LOG2_E, at, pairs, rotate, softmax


@triton.jit
def _place(groups, SPAN: tl.constexpr, HEADS: tl.constexpr, STEPS: tl.constexpr, ROWS: tl.constexpr):
    """This program's batch row, its span of groups, and its tile's first head."""
    tiles: tl.constexpr = (HEADS * STEPS + ROWS - 1) // ROWS
    spans = tl.cdiv(groups, SPAN)
    sequence, tile = tl.program_id(0) // tiles, tl.program_id(0) % tiles
    return (sequence // spans).to(tl.int64), (sequence % spans).to(tl.int64), tile * (ROWS // STEPS)


@triton.jit
def _mean_over_width(row_sums, WIDTH: tl.constexpr, STEPS: tl.constexpr):
    by_head = tl.reshape(row_sums, (row_sums.shape[0] // STEPS, STEPS))
    return tl.reshape(tl.broadcast_to(tl.sum(by_head, 0)[None, :], by_head.shape), row_sums.shape) * (1.0 / WIDTH)


@triton.jit
def _inverse_rms(x, scales, sequence, step, live, eps, LENGTH: tl.constexpr, WIDTH: tl.constexpr, STEPS: tl.constexpr):
    if scales is None:
        x = x.to(tl.float32)
        scale = tl.rsqrt(_mean_over_width(tl.sum(x * x, 1), WIDTH, STEPS) + eps)[:, None]
    else:
        # A sum of one value. Without it Triton moves q, its weights and the rotation to the product's layout one by
        # one, in place of the prepared q alone.
        scale = tl.sum(tl.load(scales + sequence * LENGTH + step, live, 0.0), 1)[:, None]
    return scale


@triton.jit
def _prepare(x, scale, weight, cos, sin):
    return rotate(x.to(tl.float32) * scale * weight.to(tl.float32), cos, sin).to(x.dtype)


@triton.jit
def _probabilities(q, k, LENGTH: tl.constexpr, WINDOW: tl.constexpr, SIZE: tl.constexpr, STEPS: tl.constexpr):
    query, key = tl.arange(0, q.shape[0])[:, None], tl.arange(0, q.shape[0])[None, :]
    visible = (query // STEPS == key // STEPS) & (key % STEPS < LENGTH)
    if WINDOW is not None:
        # A padding row sees itself, so that its softmax stays finite.
        visible = (visible & (key < query) & (query - key < WINDOW)) | (key == query)
    return softmax(tl.dot(q, tl.trans(k)) * (LOG2_E * SIZE**-0.5), visible)


@triton.jit
def _unprepare(grad, x, scale, weight, cos, sin, WIDTH: tl.constexpr, STEPS: tl.constexpr):
    """From the gradient of `_prepare`'s result, those of x and, as (heads, channels), of the weight."""
    grad = rotate(grad, cos, -sin)
    normed = x.to(tl.float32) * scale
    weight_grad = tl.sum(tl.reshape(grad * normed, (x.shape[0] // STEPS, STEPS, x.shape[1])), 1)
    grad *= weight.to(tl.float32)
    grad -= normed * _mean_over_width(tl.sum(grad * normed, 1), WIDTH, STEPS)[:, None]
    return (grad * scale).to(x.dtype), weight_grad


@triton.jit
def forward(
    q, k, v, out, q_strides, k_strides, v_strides, out_strides,
    q_weight, k_weight, rotation, q_scales, k_scales, groups, eps,
    LENGTH: tl.constexpr, HEADS: tl.constexpr, SIZE: tl.constexpr, WINDOW: tl.constexpr,
    SPAN: tl.constexpr, STEPS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    WIDTH: tl.constexpr = HEADS * SIZE
    batch, span, first_head = _place(groups, SPAN, HEADS, STEPS, ROWS)
    row, column = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    head, step = first_head + row // STEPS, row % STEPS
    channel = head * SIZE + column
    live = (head < HEADS) & (step < LENGTH)
    mask = live & (column < SIZE)
    first = span * SPAN
    stop = tl.where(live, tl.minimum(first + SPAN, groups), 0)

    raw_k = tl.load(at(k, k_strides, batch, first, step, channel), mask, 0.0)
    next_q = tl.load(at(q, q_strides, batch, first, step, channel), mask, 0.0)
    values = tl.load(at(v, v_strides, batch, first, step, channel), mask, 0.0)
    cos, sin = pairs(tl.load(rotation + step * SIZE + column, mask, 0.0))
    k_sequence = batch if SPAN > 1 else batch * groups + first
    k_scale = _inverse_rms(raw_k, k_scales, k_sequence, step, live, eps, LENGTH, WIDTH, STEPS)
    keys = _prepare(raw_k, k_scale, tl.load(k_weight + channel, mask, 0.0), cos, sin)

    for turn in range(SPAN):
        group, raw_q = first + turn, next_q
        # Asked for a turn early, so that it arrives while this group is computed.
        more = group + 1 < stop
        next_q = tl.load(at(q, q_strides, batch, group + 1, step, channel), mask & more, 0.0)
        present = group < stop
        q_scale = _inverse_rms(raw_q, q_scales, batch * groups + group, step, present, eps, LENGTH, WIDTH, STEPS)
        queries = _prepare(raw_q, q_scale, tl.load(q_weight + channel, mask, 0.0), cos, sin)
        attended = tl.dot(_probabilities(queries, keys, LENGTH, WINDOW, SIZE, STEPS).to(values.dtype), values)
        tl.store(at(out, out_strides, batch, group, step, channel), attended.to(values.dtype), mask & present)


@triton.jit
def backward(
    q, k, v, out_grad, q_strides, k_strides, v_strides, out_strides,
    q_grad, k_grad, v_grad, q_grad_strides, kv_grad_strides, weight_grads,
    q_weight, k_weight, rotation, q_scales, k_scales, groups, eps,
    LENGTH: tl.constexpr, HEADS: tl.constexpr, SIZE: tl.constexpr, WINDOW: tl.constexpr,
    SPAN: tl.constexpr, STEPS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Gradients that several programs add to are written once a span, for the caller to sum: no atomics."""
    WIDTH: tl.constexpr = HEADS * SIZE
    batch, span, first_head = _place(groups, SPAN, HEADS, STEPS, ROWS)
    row, column = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    head, step = first_head + row // STEPS, row % STEPS
    channel = head * SIZE + column
    live = (head < HEADS) & (step < LENGTH)
    mask = live & (column < SIZE)
    first = span * SPAN
    stop = tl.where(live, tl.minimum(first + SPAN, groups), 0)

    raw_k = tl.load(at(k, k_strides, batch, first, step, channel), mask, 0.0)
    next_q = tl.load(at(q, q_strides, batch, first, step, channel), mask, 0.0)
    values = tl.load(at(v, v_strides, batch, first, step, channel), mask, 0.0)
    next_grad = tl.load(at(out_grad, out_strides, batch, first, step, channel), mask, 0.0)
    cos, sin = pairs(tl.load(rotation + step * SIZE + column, mask, 0.0))
    k_sequence = batch if SPAN > 1 else batch * groups + first
    k_scale = _inverse_rms(raw_k, k_scales, k_sequence, step, live, eps, LENGTH, WIDTH, STEPS)
    keys = _prepare(raw_k, k_scale, tl.load(k_weight + channel, mask, 0.0), cos, sin)

    keys_grad = tl.zeros((ROWS, COLUMNS), tl.float32)
    values_grad = tl.zeros((ROWS, COLUMNS), tl.float32)
    q_weight_grad = tl.zeros((ROWS // STEPS, COLUMNS), tl.float32)
    for turn in range(SPAN):
        group, raw_q, grad = first + turn, next_q, next_grad
        more = group + 1 < stop
        next_q = tl.load(at(q, q_strides, batch, group + 1, step, channel), mask & more, 0.0)
        next_grad = tl.load(at(out_grad, out_strides, batch, group + 1, step, channel), mask & more, 0.0)
        present, sequence = group < stop, batch * groups + group
        q_scale = _inverse_rms(raw_q, q_scales, sequence, step, present, eps, LENGTH, WIDTH, STEPS)
        queries = _prepare(raw_q, q_scale, tl.load(q_weight + channel, mask, 0.0), cos, sin)

        chances = _probabilities(queries, keys, LENGTH, WINDOW, SIZE, STEPS)
        pulls = tl.dot(grad, tl.trans(values))
        scores_grad = (chances * (pulls - tl.sum(chances * pulls, 1)[:, None]) * SIZE**-0.5).to(keys.dtype)
        values_grad = tl.dot(tl.trans(chances.to(keys.dtype)), grad, values_grad)
        if SPAN == 1:  # Stored early, to free its registers.
            tl.store(at(v_grad, kv_grad_strides, batch, span, step, channel), values_grad.to(keys.dtype), mask)

        queries_grad = tl.dot(scores_grad, keys)
        if q_scales is None:
            weight = tl.load(q_weight + channel, mask, 0.0)
            queries_grad, share = _unprepare(queries_grad, raw_q, q_scale, weight, cos, sin, WIDTH, STEPS)
            q_weight_grad += share
        tl.store(at(q_grad, q_grad_strides, batch, group, step, channel), queries_grad.to(keys.dtype), mask & present)
        keys_grad = tl.dot(tl.trans(scores_grad), queries, keys_grad)

    if SPAN > 1:
        tl.store(at(v_grad, kv_grad_strides, batch, span, step, channel), values_grad.to(keys.dtype), mask)
    if k_scales is None:
        if SPAN > 1:  # Read again, which is cheaper than holding it in registers all the while.
            raw_k = tl.load(at(k, k_strides, batch, first, step, channel), mask, 0.0)
        weight = tl.load(k_weight + channel, mask, 0.0)
        keys_grad, k_weight_grad = _unprepare(keys_grad, raw_k, k_scale, weight, cos, sin, WIDTH, STEPS)
        heads = tl.arange(0, ROWS // STEPS)[:, None]
        target = weight_grads + tl.program_id(0).to(tl.int64) * 2 * WIDTH + heads * SIZE + column
        tl.store(target, q_weight_grad, (heads < HEADS) & (column < SIZE))
        tl.store(target + WIDTH, k_weight_grad, (heads < HEADS) & (column < SIZE))
    tl.store(at(k_grad, kv_grad_strides, batch, span, step, channel), keys_grad.to(keys.dtype), mask)
