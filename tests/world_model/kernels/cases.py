"""Each kernel against its twin in full precision, and its compilation without a GPU.

Triton chooses between compiling and interpreting when it is imported, so the tests run this file in its own process.
"""

import json
import sys
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from unittest import mock

import torch
import triton
from triton._C.libtriton import ir, nvidia
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend, get_ptx_version_from_options

from world_model.kernels import cached, rotary, short, twins
from world_model.model import positions
from world_model.stepping.clip import LATENTS_PER_STEP
from world_model.training.presets import CAUSAL, PRESETS

EPS = 1e-6


class Shape(NamedTuple):
    batch: int
    groups: int
    length: int
    heads: int
    size: int
    window: int | None = None
    shared: bool = False
    transposed: bool = True


SHORT = {
    "bundled over time": Shape(2, 3, 16, 4, 64, window=8),
    "bundled buttons": Shape(2, 8, 16, 4, 64, window=8, shared=True),
    "bundled within a frame": Shape(2, 3, 16, 4, 64, transposed=False),
    "odd everything": Shape(2, 3, 7, 3, 10, window=3),
    "odd and shared": Shape(2, 11, 5, 3, 22, shared=True),
    "several tiles": Shape(1, 2, 21, 5, 24),
    "several tiles, shared": Shape(2, 5, 21, 3, 12, window=4, shared=True),
    "one step": Shape(2, 2, 1, 2, 8, window=1),
    "one group": Shape(3, 1, 6, 2, 16, window=100),
    "longest": Shape(1, 2, 64, 2, 16, window=9),
}
# Here `length` is how many steps are taken.
CACHED = {
    "bundled over time": Shape(3, 5, 10, 4, 64, window=8),
    "bundled buttons": Shape(3, 5, 4, 4, 64, window=8, shared=True),
    "odd everything": Shape(3, 7, 7, 3, 10, window=3),
    "odd and shared": Shape(3, 19, 7, 3, 10, window=5, shared=True),
    "shared, one head": Shape(3, 2, 4, 1, 12, window=2, shared=True),
    "shared, large ring": Shape(3, 19, 4, 5, 10, window=9, shared=True),
    "no memory": Shape(2, 2, 2, 2, 8, window=1),
}
ROTARY = {
    "long": Shape(2, 2, 9, 3, 10, transposed=False),
    "by frame": Shape(2, 3, 4, 5, 128),
}
RELEASE = {"release": Shape(1, 30, 21, 24, 128), "release buttons": Shape(1, 30, 21, 24, 128, shared=True)}


def inputs(shape, dtype, device):
    """q, k and v as a block lays them out, then both weights. Each token has its own length, for the norm to undo."""
    generator = torch.Generator().manual_seed(0)
    width = shape.heads * shape.size

    def tokens(groups, width):
        sizes = (shape.length, groups) if shape.transposed else (groups, shape.length)
        x = torch.randn(shape.batch, *sizes, width, generator=generator)
        x = (x * (0.5 + 2 * torch.rand(shape.batch, *sizes, 1, generator=generator))).to(device, dtype)
        return x.transpose(1, 2) if shape.transposed else x

    k, v = tokens(1, 2 * width).chunk(2, -1) if shape.shared else (tokens(shape.groups, width) for _ in range(2))
    weights = ((1 + 0.3 * torch.randn(width, generator=generator)).to(device) for _ in range(2))
    return tokens(shape.groups, width), k, v, *weights


def error(actual, expected):
    assert actual.shape == expected.shape
    return ((actual.double() - expected).norm() / expected.norm().clamp(min=1)).nan_to_num(1e9).item()


def with_gradients(function, shape, tensors, *settings):
    leaves = [x.detach().requires_grad_() for x in tensors]
    rotation = positions.rotation(torch.arange(shape.length, device=leaves[0].device), shape.size)
    out = function(*leaves, rotation, shape.heads, *settings, EPS)
    grad = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(out)
    return out.detach(), *torch.autograd.grad(out, leaves, grad)


def short_results(function, shape, tensors):
    return with_gradients(function, shape, tensors, shape.window)


def short_errors(shape, dtype, device, function=short.short_attention):
    tensors = inputs(shape, dtype, device)
    actual = short_results(function, shape, tensors)
    expected = short_results(twins.short_attention, shape, [x.cpu().double() for x in tensors])
    names = "out", "q", "k", "v", "q_weight", "k_weight"
    return {name: error(a.cpu(), e) for name, a, e in zip(names, actual, expected, strict=True)}


def cached_results(function, shape, tensors):
    """Steps rows of different ages, one of which is reset on the way and so meets stale slots."""
    q, k, v, *weights = tensors
    cache = twins.new_cache(shape.batch, k.shape[1], shape.window, shape.heads, q[0, 0, 0])
    cache.copy_(torch.randn(cache.shape, generator=torch.Generator().manual_seed(1)).bfloat16())
    age = torch.tensor([0, 2, 2**33 + 1], device=q.device)[: shape.batch]
    outs = []
    for step in range(shape.length):
        now = (x[:, :, step] for x in (q, k, v))
        outs.append(function(*now, *weights, positions.rotation(age, shape.size), shape.heads, cache, age, EPS))
        age += 1
        age[1] *= step != 2
    return torch.stack(outs), cache


def cached_errors(shape, dtype, device, function=cached.cached_attention):
    tensors = inputs(shape, dtype, device)
    actual = cached_results(function, shape, tensors)
    expected = cached_results(twins.cached_attention, shape, [x.cpu().double() for x in tensors])
    return {name: error(a.cpu(), e) for name, a, e in zip(("out", "cache"), actual, expected, strict=True)}


def rotary_results(function, shape, tensors):
    x, _, _, weight, _ = tensors
    return with_gradients(function, shape, (x, weight))


def rotary_errors(shape, dtype, device):
    tensors = inputs(shape, dtype, device)
    expected = rotary_results(twins.normalise_and_rotate, shape, [x.cpu().double() for x in tensors])
    actual = rotary_results(rotary.normalise_and_rotate, shape, tensors)
    return {name: error(a.cpu(), e) for name, a, e in zip(("out", "x", "weight"), actual, expected, strict=True)}


CHECKS = {
    f"{family}: {name}": (check, shape)
    for family, check, shapes in (
        ("short", short_errors, SHORT),
        ("cached", cached_errors, CACHED),
        ("rotary", rotary_errors, ROTARY),
    )
    for name, shape in shapes.items()
}


def compile_for(capability, short_shapes, cached_shapes, rotary_shapes=()):
    """The kernels that the real launchers would run on such a GPU, compiled but not started."""
    driver = mock.Mock()
    driver.get_current_device.return_value = capability
    driver.get_current_target.return_value = GPUTarget("cuda", capability, 32)
    triton.runtime.driver.set_active(driver)
    run, kernels = triton.JITFunction.run, []

    def only_compile(self, *args, warmup, **options):
        with suppress(StopIteration):
            kernels.append(run(self, *args, warmup=True, **options))

    with mock.patch.object(triton.JITFunction, "run", only_compile):
        for shape in short_shapes:
            attention = partial(short.short_attention, roomy=divmod(capability, 10) in short.ROOMY)
            short_results(attention, shape, inputs(shape, torch.bfloat16, "cpu"))
        for shape in cached_shapes:
            cached_results(cached.cached_attention, shape._replace(length=1), inputs(shape, torch.bfloat16, "cpu"))
        for shape in rotary_shapes:
            rotary_results(rotary.normalise_and_rotate, shape, inputs(shape, torch.bfloat16, "cpu"))
    return kernels


def interpret():
    return {name: check(shape, torch.float32, "cpu") for name, (check, shape) in CHECKS.items()}


def build():
    shapes = [SHORT["bundled buttons"]], [CACHED["bundled over time"], CACHED["bundled buttons"]], [ROTARY["by frame"]]
    return {
        capability: [
            {"name": kernel.name, "shared": kernel.metadata.shared, "ptx": kernel.asm["ptx"]}
            for kernel in compile_for(capability, *shapes)
        ]
        for capability in (80, 90)
    }


def shared_memory(capability):
    """The most that each kernel needs, over all that a preset can ask of it. That is settled before LLVM's turn."""
    at_once, stepped = [], []
    for preset in PRESETS.values():
        model = preset.transformer
        window, heads, size = model.get("causal_window"), model["num_heads"], model["dim"] // model["num_heads"]
        lengths = [preset.clip_length] if window else [preset.clip_length + 1, 1 + LATENTS_PER_STEP]
        at_once += [Shape(1, 16, length, heads, size, window, shared) for length in lengths for shared in (False, True)]
        at_once += [Shape(1, 16, 16, heads, size, transposed=False)] * bool(window)
        stepped += [Shape(3, 16, 1, heads, size, window or CAUSAL["causal_window"], shared) for shared in (False, True)]
    needs = {}

    def allocate(backend, module, metadata, options, capability):
        manager = ir.pass_manager(module.context)
        nvidia.passes.ttgpuir.add_allocate_shared_memory_nv(
            manager, capability, get_ptx_version_from_options(options, capability)
        )
        manager.run(module, "shared memory")
        name = module.get_entry_func_name()
        needs[name] = max(needs.get(name, 0), module.get_int_attr("ttg.shared"))
        raise StopIteration

    with mock.patch.object(CUDABackend, "make_llir", allocate):
        compile_for(capability, set(at_once), set(stepped))
    return needs


if __name__ == "__main__":
    job, *arguments = sys.argv[1:]
    json.dump({"interpret": interpret, "build": build, "shared": shared_memory}[job](*map(int, arguments)), sys.stdout)
