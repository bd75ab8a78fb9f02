"""`python -m world_model train`: from stores to a world.

run/settings.json    what the run was started with, so that only the same command resumes it
run/tensorboard/     losses, speed and animations
run/work/            checkpoints, the codec and the encoded data; removed when the run ends
run/world/           the result
"""

import shutil
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from world_model.data.clip import task_of
from world_model.loading import load_codec
from world_model.model.codec import FrameCodec, PixelCodec
from world_model.runtime.cli import CHECKS
from world_model.runtime.devices import resolve_device
from world_model.runtime.display import say
from world_model.runtime.errors import InputError
from world_model.runtime.files import atomic
from world_model.runtime.folders import SETTINGS_FILE, as_path, read_settings, resumable
from world_model.runtime.memory import free_bytes
from world_model.training.batches.corpus import Corpus
from world_model.training.batches.frame_pool import FramePool
from world_model.training.checkpoints import saved_names
from world_model.training.loop import optimise
from world_model.training.monitor import TrainingLog
from world_model.training.parallel import Ranks, join_ranks
from world_model.training.settings import FREE_ON_RESUME, WorldSettings
from world_model.training.stages.codec import codec_stages
from world_model.training.stages.export import meaning_of
from world_model.training.stages.origin import borrow_codec, open_base
from world_model.training.stages.start_selection import recode_starts
from world_model.training.stages.transformer import WorldTraining

CODEC_TIME_SHARE = 0.2
ACTIVATIONS_SHARE = 0.6  # of a GPU's free memory; the rest is for weights, gradients and the backward pass


def train(settings: WorldSettings) -> Path:
    """Trains a world, or goes on with an interrupted run. Returns the world's folder."""
    out, work = settings.out, settings.out / "work"
    with join_ranks(resolve_device(settings.device)) as ranks, ExitStack() as claim:
        footage = Corpus(settings.data, settings.weights)
        base, settings = open_base(settings, ranks.device)
        lender = settings.init or settings.codec
        codec = None if lender is None else borrow_codec(lender, ranks.device)
        if base is None and settings.preset == "moving":
            codec = PixelCodec()
        if settings.codec_steps and not (codec or FrameCodec).learns:
            raise InputError("--codec-steps trains a small world's codec, and this one is used as it is")
        stride = (codec or FrameCodec).frames_per_latent
        footage.require_multiples_of((codec or FrameCodec).token)
        footage.require_a_latent_step(stride)
        meaning = meaning_of(footage, stride, base)
        tasks = set(map(task_of, footage.infos))
        if settings.default_task not in (None, *tasks, *(base.tasks if base and tasks & set(base.tasks) else ())):
            raise InputError(f"--default-task {settings.default_task!r} is not a scene of this data")
        settings = _with_batch_size(settings, footage.frame_size, ranks)
        _refuse_finished(out)
        if ranks.is_first:
            named = {name: as_path(getattr(settings, name)) for name in ("init", "codec", "text_encoder")}
            claim.enter_context(
                resumable(
                    out, asdict(settings) | named | {CHECKS: {"frames": footage.describe()["frames"]}}, FREE_ON_RESUME
                )
            )
            _refuse_finished(out)  # by a run that held the folder until now
        ranks.barrier()

        seconds = None if settings.minutes is None else 60 * settings.minutes
        with TrainingLog(out / "tensorboard" if ranks.is_first else None) as monitor:
            # A run of 0.1.0 took --codec-steps with --init and kept the codec, so it has a checkpoint and no codec.
            is_kept = (work / "checkpoint").exists() and not (work / "codec").exists()
            if codec is None or (settings.codec_steps and not is_kept):
                if ranks.is_first and not (work / "codec").exists():
                    _train_codec(
                        settings, footage, codec, seconds and CODEC_TIME_SHARE * seconds, ranks.device, monitor
                    )
                ranks.barrier()
                codec = load_codec(work / "codec", ranks.device, torch.float32)
                if base is not None:
                    recode_starts(base, codec)
                seconds = seconds and (1 - CODEC_TIME_SHARE) * seconds
            training = WorldTraining(settings, footage, codec, base, meaning, ranks, monitor)
            progress = optimise(
                training.stage(seconds), work / "checkpoint", settings.checkpoint_seconds, ranks, monitor
            )
            world = training.finish(progress)
        del training  # Its caches are mapped, and Windows cannot remove a mapped file.
        if world is not None:
            world.save(out / "world")
            shutil.rmtree(work)
        ranks.barrier()
    return out / "world"


def train_and_report(settings: WorldSettings) -> None:
    train(settings)
    say(f"The world is ready: gymnasium.make('ScopeFPS-v0', world={str(settings.out)!r})")


def _refuse_finished(out: Path) -> None:
    if (out / "world").exists():
        raise FileExistsError(f"{out} holds a finished world. Choose another --out, with --init to go on from this one")


def _with_batch_size(settings: WorldSettings, frame_size: tuple[int, int], ranks: Ranks) -> WorldSettings:
    """The default follows the device, but a run keeps the one that it began with wherever it resumes."""
    if (record := settings.out / SETTINGS_FILE).is_file():
        return replace(settings, batch_size=settings.batch_size or read_settings(record).get("batch_size"))
    recipe = settings.recipe(ranks.device.type == "cpu")
    size, saves_memory = recipe.batch_size, ranks.size > 1 or settings.accumulate > 1 or settings.checkpoint_activations
    if settings.batch_size is None and ranks.device.type == "cuda" and not saves_memory:
        while size > 1 and size * recipe.bytes_per_clip(frame_size) > ACTIVATIONS_SHARE * free_bytes(ranks.device):
            size //= 2
    return replace(settings, batch_size=size)


def _train_codec(
    settings: WorldSettings,
    footage: Corpus,
    first: Any,
    seconds: float | None,
    device: torch.device,
    monitor: TrainingLog,
) -> None:
    recipe, work = settings.recipe(device.type == "cpu"), settings.out / "work"
    pool = FramePool(footage, recipe, device, settings.seed)
    # In 0.1.0, footage without masks gave a codec without objects, and such a run goes on as it began.
    saved = saved_names(work / "codec-checkpoint")
    finds_objects = not saved or any("object_head" in name for name in saved)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        codec = FrameCodec(**recipe.codec, finds_objects=finds_objects) if first is None else _thawed(first)
        stages = codec_stages(codec, pool, recipe.codec_steps, seconds)
    for stage in stages:
        optimise(stage, work / f"{stage.name}-checkpoint", settings.checkpoint_seconds, Ranks(device=device), monitor)
        codec.eval()  # The latents' statistics are final after the first stage.
    with atomic(work / "codec") as partial:
        # Rounded now, so that the transformer learns the latents of the very codec that is stored with it.
        codec.half().to(memory_format=torch.contiguous_format).save_pretrained(partial)


def _thawed(codec: FrameCodec) -> FrameCodec:
    """The latents' statistics move slowly, since the transformer has learned to expect them."""
    codec.encoder[-1].momentum = 0.005  # type: ignore[assignment]
    return codec.requires_grad_(True).train()
