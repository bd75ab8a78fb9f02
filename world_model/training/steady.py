"""`python -m world_model steady`: a copy of a world with a steadier. Its folder is laid out as that of `train`."""

import shutil
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from world_model.data.clip import task_of
from world_model.loading import load_world
from world_model.model.steadier import Steadier
from world_model.model.transformer import scene_numbers
from world_model.runtime.display import say
from world_model.runtime.errors import InputError
from world_model.runtime.folders import as_path, resumable
from world_model.training.batches.corpus import Corpus
from world_model.training.batches.latent_cache import LatentCache
from world_model.training.batches.runs import training_clips
from world_model.training.batches.twins import PAIRS, Twins
from world_model.training.loop import Stage, optimise
from world_model.training.monitor import TrainingLog
from world_model.training.parallel import Ranks
from world_model.training.settings import FREE_ON_RESUME, SteadySettings, WorldSettings
from world_model.training.stages.export import storage_dtype
from world_model.training.stages.steadying import SteadyingObjective
from world_model.world import World

LEARNING_RATE = 2e-3


def steady(settings: SteadySettings) -> Path:
    """Returns the new world's folder."""
    out, footage = settings.out, Corpus(settings.data, ())
    world = load_world(settings.world, settings.device)
    _require_a_fit(world, footage)
    with resumable(out, asdict(settings) | {"world": as_path(settings.world)}, FREE_ON_RESUME):
        if (out / "world").exists():
            raise FileExistsError(f"{out} holds a finished world. Choose another --out")
        with TrainingLog(out / "tensorboard") as monitor, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            steadier, progress = _learn(settings, world, footage, monitor)
        stored = load_world(world.folder, "cpu", storage_dtype(world.transformer))
        card = stored.card | {"steadying": footage.describe() | progress}
        replace(stored, steadier=steadier.cpu().half(), card=card).save(out / "world")
        shutil.rmtree(out / "work")
    say(f"The world is ready: gymnasium.make('ScopeFPS-v0', world={str(out)!r})")
    return out / "world"


def _require_a_fit(world: World, footage: Corpus) -> None:
    model, config = world.transformer.config, world.config
    if model.causal_window is None or model.mover_width or model.frames_per_latent > 1:
        raise InputError("Only a streaming world that draws a latent for each frame can be steadied")
    if footage.frame_size != config.frame_size or abs(footage.fps / config.fps - 1) > 0.01:
        raise InputError(
            f"The world has frames of {config.frame_size} at {config.fps:g} fps, "
            f"and the data {footage.frame_size} at {footage.fps:g}"
        )
    if strays := set(map(task_of, footage.infos)) - set(config.tasks):
        raise InputError(f"The data shows {min(strays)!r}, which is not a task of this world")
    blind = (store.read(clip).blind for store in footage.stores for clip in training_clips(store))
    if not any(steps is not None and steps[:-1].any() for steps in blind):
        raise InputError("Steadying needs steps that were played blind, as agents/record.py records them")


def _learn(
    settings: SteadySettings, world: World, footage: Corpus, monitor: TrainingLog
) -> tuple[Steadier, dict[str, Any]]:
    ranks, work, caches = Ranks(device=world.device), settings.out / "work", []
    for number, store in enumerate(footage.stores, 1):
        caches.append(cache := LatentCache(store, world.codec, world.latent_shape[0], 1, settings.cache or work))
        cache.encode(ranks, partial(monitor.advance, f"encoding store {number}"))
        cache.open()
    scenes = world.transformer.config.scenes or sorted(set(map(task_of, footage.infos)))
    steadier = Steadier(world.latent_shape, scenes)
    objective = SteadyingObjective(steadier, world.codec.object_channels).to(world.device)
    twins = Twins(replace(world, steadier=steadier), steadier, caches, settings.seed)
    steadier.learned[scene_numbers(steadier.config, (stretch.scene for stretch in twins.stretches))] = 1
    steadier.learned[0] = 0
    stage = Stage(
        "steadier", objective, objective, twins.batch, 2 * PAIRS, LEARNING_RATE, settings.steps, None, muon=False
    )
    return steadier, optimise(stage, work / "checkpoint", WorldSettings.checkpoint_seconds, ranks, monitor)
