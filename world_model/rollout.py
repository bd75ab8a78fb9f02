"""Playing a fixed list of actions through any world, from pictures, for as long as the list goes on."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from world_model.runtime.errors import InputError
from world_model.stepping.clip import ClipStepper
from world_model.stepping.interface import Stepper
from world_model.stepping.sampling import shifted_sigmas
from world_model.world import World


def reconfigured(
    world: World,
    size: tuple[int, int],
    steps: int | None = None,
    clip_frames: int | None = None,
    text_guidance: float | None = None,
) -> World:
    """`world` with other sampling settings; None keeps its own. The sides of `size` round up to whole tokens."""
    config, model, token = world.config, world.transformer.config, world.codec.token
    height, width = (token * math.ceil(side / token) for side in size)
    if model.grid is not None and (height, width) != config.frame_size:
        raise InputError("This world learned its positions at {}x{}, and has no other size".format(*config.frame_size))
    config = replace(config, frame_size=(height, width))
    if steps is not None and steps != len(config.sigmas):
        config = replace(config, sigmas=shifted_sigmas(steps))
    if model.causal_window is not None and (clip_frames is not None or text_guidance is not None):
        raise InputError("This world streams frame by frame, so it takes neither clip_frames nor text_guidance")
    if clip_frames is not None:
        if clip_frames <= model.frames_per_latent:
            raise InputError(f"A clip of this world has at least {1 + model.frames_per_latent} frames")
        config = replace(config, clip_frames=clip_frames)
    if text_guidance is not None:
        config = replace(config, text_guidance=text_guidance)
    return replace(world, config=config)


def roll_out(
    world: World,
    pictures: Tensor,
    actions: Tensor,
    seed: int = 0,
    guidance: float = 1.0,
    prompt: str | None = None,
    on_progress: Callable[[float], object] = lambda share: None,
) -> Iterator[Tensor]:
    """Yields the frames that follow `pictures`, one for each action, in runs: uint8 (batch, time, H, W, 3).

    Args:
        pictures: uint8 (batch, H, W, 3). All get the same noise, so a video does not depend on its batch.
        actions: (rows, 10), played in every row of the batch.
        on_progress: is told each further share of the work that is done.
    """
    batch, device, stride = len(pictures), world.device, world.transformer.config.frames_per_latent
    stepper: Stepper
    if world.transformer.config.causal_window is None:
        # Clips of equal length: a stub at the end would be unlike anything the model was trained on.
        latents = math.ceil(len(actions) / stride)
        clips = math.ceil(latents / ((world.config.clip_frames - 1) // stride))
        stepper = world.clip_stepper(batch, guidance, prompt, math.ceil(latents / clips))
    else:
        stepper = world.stepper(batch, guidance, prompt)
    keys = torch.full((batch,), seed, device=device)
    stepper.reset(torch.ones_like(keys, dtype=torch.bool), world.start_from(pictures[:, None]), keys)

    generator = torch.Generator().manual_seed(seed)
    runs = actions.to(device).split(stepper.frames_per_step)
    share, passes = 1 / len(runs), len(world.config.sigmas)
    for run in runs:
        held = run[torch.arange(stepper.frames_per_step).clamp(max=len(run) - 1)].expand(batch, -1, -1)
        if isinstance(stepper, ClipStepper):
            # Drawn as the official script draws it, so that a seed means the same here.
            noise = torch.randn(1, *stepper.clip_shape, generator=generator).to(device).expand(batch, -1, -1, -1, -1)
            frames = stepper.step_from_noise(held, noise, lambda _: on_progress(share / passes)).frames
        else:
            frames = stepper.step(held).frames
            on_progress(share)
        yield frames[:, : len(run)]
