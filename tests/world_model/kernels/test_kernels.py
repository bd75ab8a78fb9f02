import json
import os
import subprocess
import sys

import pytest
import torch

pytest.importorskip("triton")

from tests.world_model.kernels import cases
from world_model import kernels
from world_model.kernels import twins
from world_model.model.activation import FeedForward

BF16_TOLERANCE = 1.5e-2  # rounding gives up to 7e-3; one wrongly masked step gives above 1e-1


def in_own_process(job, **environment):
    done = subprocess.run(
        [sys.executable, cases.__file__, *job.split()], env=os.environ | environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def test_interpreted_kernels_equal_their_twins():
    errors = in_own_process("interpret", TRITON_INTERPRET="1")
    assert errors.keys() == cases.CHECKS.keys()
    assert {name: parts for name, parts in errors.items() if max(parts.values()) > 1e-5} == {}


def test_kernels_compile_for_ampere_and_hopper():
    built = in_own_process("build", TRITON_INTERPRET="0")
    for capability, matrix_instruction in (("80", "mma.sync"), ("90", "wgmma")):
        by_name = {kernel["name"]: kernel for kernel in built[capability]}
        assert by_name.keys() == {"forward", "backward", "step", "shared_step", "prepare_token", "unprepare_tokens"}
        assert all(matrix_instruction in by_name[name]["ptx"] for name in ("forward", "backward", "shared_step"))
        for kernel in by_name.values():
            assert "ld.global.v4" in kernel["ptx"], "loads should be 16 bytes wide"
            assert "atom." not in kernel["ptx"], "atomics would make training irreproducible"
            assert kernel["shared"] <= 99 * 1024, "consumer GPUs have no more shared memory"


@pytest.mark.parametrize(("capability", "kibibytes"), [(80, 163), (86, 99), (89, 99), (90, 227), (120, 99)])
def test_every_preset_fits_each_gpus_shared_memory(capability, kibibytes):
    needs = in_own_process(f"shared {capability}", TRITON_INTERPRET="0", TRITON_ALWAYS_COMPILE="1")
    assert needs.keys() >= {"forward", "backward", "step", "shared_step"}
    assert 40 * 1024 < max(needs.values()) <= kibibytes * 1024


@pytest.mark.parametrize("shared", [False, True])
def test_stepping_the_twin_equals_attending_at_once(shared):
    shape = cases.Shape(2, 3, 9, 3, 10, window=4, shared=shared)
    q, k, v, *weights = tensors = cases.inputs(shape, torch.float32, "cpu")
    cache = kernels.new_cache(shape.batch, k.shape[1], shape.window, shape.heads, weights[0]).normal_()
    at_once = cases.short_results(twins.short_attention, shape, tensors)[0]
    for step in range(shape.length):
        age = torch.full((shape.batch,), step)
        now = (x[:, :, step] for x in (q, k, v))
        rotation = cases.positions.rotation(age, shape.size)
        stepped = twins.cached_attention(*now, *weights, rotation, shape.heads, cache, age, cases.EPS)
        torch.testing.assert_close(stepped, at_once[:, :, step])


def test_the_twin_turns_alike_when_compiled(monkeypatch):
    shape = cases.ROTARY["long"]
    tensors = cases.inputs(shape, torch.float32, "cpu")
    eager = cases.rotary_results(twins.normalise_and_rotate, shape, tensors)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    torch.testing.assert_close(cases.rotary_results(twins.normalise_and_rotate, shape, tensors), eager)


@pytest.mark.gpu
@pytest.mark.parametrize("name", cases.CHECKS)
def test_kernels_equal_their_twins_in_bf16(name):
    check, shape = cases.CHECKS[name]
    assert max(check(shape, torch.bfloat16, "cuda").values()) < BF16_TOLERANCE


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [*cases.RELEASE.values(), cases.Shape(2, 2, 100, 2, 64, window=8)])
def test_wide_and_long_sequences_in_bf16(shape):
    assert max(cases.short_errors(shape, torch.bfloat16, "cuda", kernels.short_attention).values()) < BF16_TOLERANCE


@pytest.mark.gpu
def test_compiled_kernels_repeat_the_eager_results_exactly():
    for name, results, shapes in (
        ("short_attention", cases.short_results, cases.SHORT),
        ("cached_attention", cases.cached_results, cases.CACHED),
    ):
        function, shape = getattr(kernels, name), shapes["bundled over time"]
        tensors = cases.inputs(shape, torch.bfloat16, "cuda")
        compiled = results(torch.compile(function, fullgraph=True), shape, tensors)
        # The weights' gradients come last. They are summed outside the kernel, in an order of the compiler's own.
        torch.testing.assert_close(compiled[:4], results(function, shape, tensors)[:4], rtol=0, atol=0)


@pytest.mark.gpu
def test_the_switch_gives_the_twins():
    shape = cases.SHORT["bundled over time"]
    tensors = cases.inputs(shape, torch.bfloat16, "cuda")
    expected = cases.short_results(twins.short_attention, shape, tensors)[0]
    with kernels.twins_only():
        assert torch.equal(cases.short_results(kernels.short_attention, shape, tensors)[0], expected)
    assert not torch.equal(cases.short_results(kernels.short_attention, shape, tensors)[0], expected)


@pytest.mark.gpu
@torch.no_grad()
def test_gelu_inside_the_product_equals_gelu_after_it():
    layers, x = FeedForward(96, 200).cuda().bfloat16(), 3 * torch.randn(2, 3, 7, 96, device="cuda").bfloat16()
    assert kernels.fuses_gelu(x, layers[0])
    fused = layers(x)
    with kernels.twins_only():
        assert cases.error(fused, layers.double()(x.double())) < BF16_TOLERANCE
