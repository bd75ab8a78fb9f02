"""The peak GPU memory of the release, with random weights: a default clip from picture to frames, and env steps.

PyTorch's allocator is held to what a 24 GB card offers, so a run that ends has shown that it fits one.
"""

import json
from dataclasses import dataclass, replace
from typing import Any

import torch

from benchmarks.capped import cap_memory
from world_model.release.random import random_release
from world_model.rollout import roll_out
from world_model.runtime.cli import run
from world_model.runtime.devices import resolve_device
from world_model.stepping.clip import LATENTS_PER_STEP, bytes_per_row
from world_model.world import World

GIB = 2**30


@dataclass(frozen=True)
class Settings:
    limit_gib: float = 22.0
    """The smallest cards sold as 24 GB hold 22.5 GiB, of which CUDA itself takes about half a GiB."""
    steps: int = 1
    """Denoising steps. The peak does not depend on their number."""
    compiled: bool = False
    """Compile the blocks as generate does. That takes longer to start, and less memory."""


def measure(settings: Settings) -> list[dict[str, Any]]:
    device = resolve_device("cuda")
    cap_memory(settings.limit_gib)
    world = random_release(device, torch.bfloat16)
    world = replace(world, config=replace(world.config, sigmas=world.config.sigmas[: settings.steps]))
    step_frames = LATENTS_PER_STEP * world.codec.frames_per_latent
    cases = {"default clip": (1, world.config.clip_frames - 1), "step of 4 envs": (4, step_frames)}

    rows = [{"case": "weights", "gpu": torch.cuda.get_device_name(), "peak_gib": torch.cuda.memory_allocated() / GIB}]
    print(json.dumps(rows[0]), flush=True)
    with torch.compiler.set_stance("default" if settings.compiled else "force_eager"):
        for name, (batch, frames) in cases.items():
            rows.append({"case": name, **_peaks(world, batch, frames)})
            print(json.dumps(rows[-1]), flush=True)
    return rows


def _peaks(world: World, batch: int, frames: int) -> dict[str, Any]:
    pictures = torch.randint(256, (batch, *world.config.frame_size, 3), dtype=torch.uint8)
    estimate = batch * bytes_per_row(
        world.transformer, world.codec, world.config.frame_size, 1 + frames // world.codec.frames_per_latent
    )
    result: dict[str, Any] = {"estimated_denoising_gib": (torch.cuda.memory_allocated() + estimate) / GIB}

    def note_denoising(_: float) -> None:
        result["denoising_peak_gib"] = torch.cuda.max_memory_allocated() / GIB

    torch.cuda.reset_peak_memory_stats()
    try:
        for _ in roll_out(world, pictures, torch.rand(frames, 10).round(), on_progress=note_denoising):
            torch.cuda.synchronize()
        result["fits"] = True
    except torch.OutOfMemoryError:
        result["fits"] = False
    return result | {"peak_gib": torch.cuda.max_memory_allocated() / GIB}


if __name__ == "__main__":
    run(measure, Settings)
