"""Whether `info["uncertainty"]` follows the world's real error, one step from moments of fresh footage.

python -m benchmarks.uncertainty
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import numpy as np
import torch

from agents.recording import RecordSettings, record
from scope_env import TASKS
from world_model import load_world
from world_model.runtime.cli import run


@dataclass(frozen=True)
class UncertaintySettings:
    """Prints the rank correlation with the error, beside that of how much the dream changed, which costs nothing."""

    frames: int = 6000
    moments: int = 512


def measure(settings: UncertaintySettings) -> None:
    world, rng = load_world(), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as place:
        store = record(RecordSettings(Path(place), settings.frames, TASKS, seed=77, player="middling"))
        moments = [(clip, step) for clip, info in enumerate(store.clips) for step in range(4, info.length - 1)]
        clips = [store.read(clip, step - 4, step + 2) for clip, step in rng.permutation(moments)[: settings.moments]]
    envs = gymnasium.make_vec("ScopeFPS-v0", len(clips), world=world, observation="latents", uncertainty=True)
    before, _ = envs.reset(seed=0, options={"footage": [clip.cut(0, 5) for clip in clips]})
    after, *_, info = envs.step(np.stack([clip.actions[4] for clip in clips]))
    real = world.codec.encode(torch.from_numpy(np.stack([clip.frames[5:] for clip in clips])))[:, :, 0].float().numpy()
    error, change = (np.square(after - other).mean((1, 2, 3)) for other in (real, before))
    for name, values in (("uncertainty", info["uncertainty"]), ("change", change)):
        print(f"{name}: {np.corrcoef(values.argsort().argsort(), error.argsort().argsort())[0, 1]:.2f}")


if __name__ == "__main__":
    run(measure, UncertaintySettings)
