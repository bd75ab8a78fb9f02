"""The README's animation: the real game beside the dream under the same actions. python -m benchmarks.animation"""

from dataclasses import dataclass
from pathlib import Path

import gymnasium
import numpy as np
import torch
from PIL import Image, ImageDraw

from agents.players import ScriptedPlayer
from scope_env import TASKS
from scope_env.spaces import as_pad
from world_model import World, load_world
from world_model.runtime.cli import run
from world_model.runtime.files import atomic

LEAD_IN, SCALE = 14, 2


@dataclass(frozen=True)
class Settings:
    """The scripted player plays each task. The dream gets its first frames and all its actions, and nothing else."""

    out: Path = Path("outputs/real-beside-dream.webp")
    world: str | None = None
    seeds: tuple[int, ...] = (0, 1, 2, 3)
    """One clip follows another, for each of these."""
    frames: int = 16


def real_and_dream(world: World, task: str, seed: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    player, pads = ScriptedPlayer(), []
    with gymnasium.make("ScopeFPSReal-v0", task=task) as env:
        frame, info = env.reset(seed=seed)
        player.reset(env.np_random)
        seen = [frame]
        for _ in range(LEAD_IN + length):
            pads.append(as_pad(player(frame, info), "flat"))
            frame, *_, info = env.step(pads[-1])
            seen.append(frame)
    frames, actions = torch.from_numpy(np.stack(seen))[None], torch.from_numpy(np.stack(pads))[None]
    stepper, start = world.stepper(1), world.start_from(frames[:, : LEAD_IN + 1], actions[:, :LEAD_IN])
    stepper.reset(torch.tensor([True]), start, torch.tensor([seed]))
    dream = torch.cat([stepper.step(row).frames[0] for row in actions[:, LEAD_IN:].split(1, 1)])
    return frames[0, LEAD_IN + 1 :].numpy(), dream.numpy()


def draw(settings: Settings) -> None:
    if settings.out.exists():
        raise FileExistsError(f"{settings.out} exists already: choose another --out")
    world, pictures = load_world(settings.world), []
    for seed in settings.seeds:
        columns = [np.concatenate(real_and_dream(world, task, seed, settings.frames), 1) for task in TASKS]
        for frame in np.concatenate(columns, 2).repeat(SCALE, 1).repeat(SCALE, 2):
            pictures.append(Image.fromarray(frame))
            for row, label in enumerate(("real", "dream")):
                ImageDraw.Draw(pictures[-1]).text((4, 2 + row * len(frame) // 2), label, "white")
    with atomic(settings.out) as partial:
        timing = round(1000 / world.config.fps)
        pictures[0].save(partial, save_all=True, append_images=pictures[1:], duration=timing, loop=0, quality=65)


if __name__ == "__main__":
    run(draw, Settings)
