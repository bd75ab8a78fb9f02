"""One call of the released denoiser at 480x832x81 in bf16, with random weights."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from diffusers import WanTransformer3DModel
from torch import Tensor

from benchmarks.harness import timing
from benchmarks.harness.job import Bench, Job, Row
from benchmarks.harness.settings import Settings
from world_model import kernels
from world_model.release.fp8 import quantize_to_fp8
from world_model.release.random import random_transformer
from world_model.runtime.graphs import can_compile

FULL: dict[str, Any] = {"dim": 3072, "ffn_dim": 14336, "num_heads": 24, "num_layers": 30, "text_dim": 4096}
TINY: dict[str, Any] = {"dim": 64, "ffn_dim": 128, "num_heads": 2, "num_layers": 2, "text_dim": 16}
CASE = "denoiser, 480x832x81"
PLAIN, FUSED, FP8 = "plain PyTorch", "kernels, compiled", "kernels, compiled, FP8"


def jobs(settings: Settings, on_gpu: bool) -> dict[str, Job]:
    if not (on_gpu or settings.tiny):
        return {}
    variants = (FUSED, FP8, PLAIN) if on_gpu else (FUSED, PLAIN)
    return {name: partial(ours, name) for name in variants} | {"diffusers": wan_backbone}


def inputs(bench: Bench) -> tuple[Tensor, ...]:
    frames, height, width, words = (3, 4, 6, 8) if bench.settings.tiny else (21, 30, 52, 512)
    draw = partial(torch.randn, device=bench.device, generator=torch.Generator(bench.device).manual_seed(0))
    timesteps = torch.full((1, frames), 700.0, device=bench.device)
    timesteps[:, 0] = 0
    sticks, buttons = draw(1, 4 * frames - 3, 4).tanh(), (draw(1, 4 * frames - 3, 6) > 0).float()
    latents, text = draw(1, 48, frames, height, width), draw(1, words, sizes(bench)["text_dim"])
    return latents.bfloat16(), timesteps, text.bfloat16(), sticks, buttons


def sizes(bench: Bench) -> dict[str, Any]:
    return TINY if bench.settings.tiny else FULL


def measure(variant: str, call: timing.Call, bench: Bench, **more: float) -> Row:
    call()
    if bench.on_gpu:
        torch.cuda.reset_peak_memory_stats(bench.device)
    # At least two seconds, since a GPU slows down once it reaches its power limit.
    figures = {"ms": 1000 * float(np.median(timing.latencies(call, bench.device, 2 * bench.settings.seconds)))}
    if bench.on_gpu:
        figures["peak GB"] = torch.cuda.max_memory_allocated(bench.device) / 1e9
    return Row(CASE, variant, figures | more)


@torch.no_grad()
def ours(variant: str, bench: Bench) -> Iterator[Row]:
    arguments = inputs(bench)

    def build(**changes: int) -> Any:
        return random_transformer(bench.device, torch.bfloat16, **sizes(bench) | changes)

    def speed_up(model: Any) -> Any:
        if variant == FP8:
            quantize_to_fp8(model)
        if variant != PLAIN:
            model.compile_blocks()
        return model

    with kernels.twins_only() if variant == PLAIN else nullcontext():
        # The blocks share one compilation, so a single block warms up for all and leaves the memory to other jobs.
        speed_up(build(num_layers=1))(*arguments)
        bench.wait_for_quiet()
        torch.manual_seed(0)
        model, error = build(), {}
        with kernels.twins_only():
            plain = model(*arguments).float()
        call = partial(speed_up(model), *arguments)
        if variant != PLAIN:
            error["% from plain"] = 100 * float((call().float() - plain).norm() / plain.norm())
        yield measure(variant, call, bench, **error)
        if bench.settings.profile and variant != PLAIN:
            timing.print_profile(f"{CASE}: {variant}", call, bench.device)


@torch.no_grad()
def wan_backbone(bench: Bench) -> Iterator[Row]:
    """Wan2.2 TI2V alone, which does about three quarters of SCOPE's arithmetic."""
    latents, timesteps, text, _, _ = inputs(bench)
    per_token = timesteps.repeat_interleave(latents[0, 0, 0].numel() // 4, 1)
    size = sizes(bench)

    def build(layers: int) -> Any:
        with bench.device:
            model = WanTransformer3DModel(
                num_attention_heads=size["num_heads"],
                attention_head_dim=size["dim"] // size["num_heads"],
                in_channels=48,
                out_channels=48,
                text_dim=size["text_dim"],
                ffn_dim=size["ffn_dim"],
                num_layers=layers,
            )
        return model.bfloat16().eval()

    def compiled(model: Any) -> Any:
        if can_compile(bench.device):
            model.compile_repeated_blocks(dynamic=False)
        return model

    compiled(build(1))(latents, per_token, text)
    bench.wait_for_quiet()
    model = build(size["num_layers"])
    call = partial(model, latents, per_token, text)
    yield measure("diffusers Wan, no action modules", call, bench)
    compiled(model)
    yield measure("diffusers Wan, no action modules, compiled", call, bench)
