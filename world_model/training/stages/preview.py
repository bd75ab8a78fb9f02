"""Real play beside the dream under the same input, for TensorBoard."""

import numpy as np
import torch

from world_model.data import Store
from world_model.world import World

CLIPS, FRAMES = 4, 48
TALLEST = 256  # Larger frames are thinned out, or each animation would add tens of megabytes to the log.


@torch.no_grad()
def real_beside_dream(world: World, store: Store, clips: list[int]) -> np.ndarray | None:
    """uint8 (time, 2 * H, clips * W, 3), with the real clips on top. None if the clips are too short for a step."""
    longest = sorted(clips, key=lambda clip: -min(store.clips[clip].length, FRAMES + 1))[:CLIPS]
    length = min(FRAMES + 1, *(store.clips[clip].length for clip in longest))
    read = [store.read(clip, 0, length) for clip in longest]
    frames = torch.from_numpy(np.stack([clip.frames for clip in read])).to(world.device)
    actions = torch.from_numpy(np.stack([clip.actions for clip in read])).to(world.device)
    stepper = world.stepper(len(read))
    span = (length - 1) // stepper.frames_per_step * stepper.frames_per_step
    if not span:
        return None
    keys = torch.arange(len(read), device=world.device)
    scenes = world.scene_numbers(clip.scene for clip in read)
    stepper.reset(keys >= 0, world.start_from(frames[:, :1], None, scenes), keys)
    dream = torch.cat([stepper.step(rows).frames for rows in actions[:, :span].split(stepper.frames_per_step, 1)], 1)
    both = torch.cat([frames[:, 1 : span + 1], dream], 2)
    every = -(-frames.shape[2] // TALLEST)
    both = both[:, :, ::every, ::every]
    return both.permute(1, 2, 0, 3, 4).flatten(2, 3).cpu().numpy()
