"""`python -m world_model train`: from stores to a world.

run/settings.json    what the run was started with, so that only the same command resumes it
run/tensorboard/     losses, speed and animations
run/work/            checkpoints, the codec and the encoded data; removed when the run ends
run/world/           the result
"""

import shutil
from dataclasses import asdict
from pathlib import Path

import torch

from world_model.loading import load_codec
from world_model.model.codec import FrameCodec
from world_model.model.transformer import PATCH
from world_model.runtime.devices import resolve_device
from world_model.runtime.files import atomic, remember_settings
from world_model.training.batches.footage import Footage
from world_model.training.batches.frame_pool import FramePool
from world_model.training.loop import optimise
from world_model.training.monitor import Monitor
from world_model.training.parallel import Ranks, join_ranks
from world_model.training.settings import FREE_ON_RESUME, TrainSettings
from world_model.training.stages.codec import codec_stages
from world_model.training.stages.origin import borrow_codec, open_base
from world_model.training.stages.start_selection import task_of
from world_model.training.stages.transformer import WorldTraining

CODEC_TIME_SHARE = 0.2


def train(settings: TrainSettings) -> Path:
    """Trains a world, or goes on with an interrupted run. Returns the world's folder."""
    out, work = settings.out, settings.out / "work"
    with join_ranks(resolve_device(settings.device)) as ranks:
        footage = Footage(settings.data, settings.weights)
        base, settings = open_base(settings, ranks.device)
        lender = settings.init or settings.codec
        codec = None if lender is None else borrow_codec(lender, ranks.device)
        footage.require_multiples_of(PATCH * (codec or FrameCodec).cell)
        footage.require_a_latent_step((codec or FrameCodec).frames_per_latent)
        if settings.default_task not in (None, *map(task_of, footage.infos)):
            raise ValueError(f"--default-task {settings.default_task!r} is not a scene of this data")
        _claim(settings, footage, ranks)

        seconds = None if settings.minutes is None else 60 * settings.minutes
        with Monitor(out / "tensorboard" if ranks.is_first else None) as monitor:
            if codec is None:
                if ranks.is_first and not (work / "codec").exists():
                    _train_codec(settings, footage, seconds and CODEC_TIME_SHARE * seconds, ranks.device, monitor)
                ranks.barrier()
                codec = load_codec(work / "codec", ranks.device, torch.float32)
                seconds = seconds and (1 - CODEC_TIME_SHARE) * seconds
            training = WorldTraining(settings, footage, codec, base, ranks, monitor)
            progress = optimise(
                training.stage(seconds), work / "checkpoint", settings.checkpoint_seconds, ranks, monitor
            )
            world = training.finish(progress)
        del training  # Its caches are mapped, and Windows cannot remove a mapped file.
        if world is not None:
            world.save(out / "world")
            shutil.rmtree(work)
            print(f"The world is ready: gymnasium.make('ScopeFPS-v0', world={str(out)!r})")
        ranks.barrier()
    return out / "world"


def _claim(settings: TrainSettings, footage: Footage, ranks: Ranks) -> None:
    """Makes sure that the run's folder is new, or holds this very run, unfinished."""
    out = settings.out
    if (out / "world").exists():
        raise FileExistsError(f"{out} holds a finished world. Choose another --out, with --init to go on from this one")
    if ranks.is_first:
        remember_settings(out, asdict(settings) | {"frames": footage.describe()["frames"]}, FREE_ON_RESUME)
    ranks.barrier()


def _train_codec(
    settings: TrainSettings, footage: Footage, seconds: float | None, device: torch.device, monitor: Monitor
) -> None:
    recipe, work = settings.recipe(device.type == "cpu"), settings.out / "work"
    pool = FramePool(footage.stores, footage.shares, recipe, device, settings.seed)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        codec = FrameCodec(**recipe.codec, finds_objects=footage.has_masks)
        stages = codec_stages(codec, pool, recipe.codec_steps, seconds)
    for stage in stages:
        optimise(stage, work / f"{stage.name}-checkpoint", settings.checkpoint_seconds, Ranks(device=device), monitor)
        codec.eval()  # The latents' statistics are final after the first stage.
    with atomic(work / "codec") as partial:
        # Rounded now, so that the transformer learns the latents of the very codec that is stored with it.
        codec.half().to(memory_format=torch.contiguous_format).save_pretrained(partial)
