"""Training the transformer, and making a world of the result."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from world_model.data import is_held_out
from world_model.devices import compute_dtype, mixed_precision
from world_model.model.codec import Codec
from world_model.model.transformer import PATCH, ScopeTransformer
from world_model.pad import CONTROLS
from world_model.training.clips import ClipBatch, ClipSampler
from world_model.training.footage import Footage
from world_model.training.latent_cache import LatentCache
from world_model.training.loop import Stage
from world_model.training.monitor import Monitor
from world_model.training.objective import ObjectiveSettings, WorldObjective
from world_model.training.optimizers import make_optimizers
from world_model.training.parallel import Ranks, distribute, gather_weights
from world_model.training.preview import real_beside_dream
from world_model.training.settings import FREE_ON_RESUME, TrainSettings
from world_model.training.start_selection import keep_other_tasks, select_starts, tasks_by_size
from world_model.world import World, WorldConfig

# Rare events, such as an enemy's entry, are decided near pure noise, so the passes crowd there.
FLOW_SIGMAS = (1.0, 0.9, 0.7, 0.4)
HELD_OUT_BATCHES = 4


class WorldTraining:
    def __init__(
        self,
        settings: TrainSettings,
        footage: Footage,
        codec: Codec,
        base: World | None,
        ranks: Ranks,
        monitor: Monitor,
    ) -> None:
        self.settings, self.footage, self.base, self.ranks, self.monitor = settings, footage, base, ranks, monitor
        self.recipe = recipe = settings.recipe(ranks.device.type == "cpu")
        if recipe.batch_size % (ranks.size * settings.accumulate):
            passes = f"{ranks.size} rank(s) of {settings.accumulate} pass(es)"
            raise ValueError(f"A batch of {recipe.batch_size} clips does not divide among {passes}")
        assert isinstance(codec, nn.Module)
        self.codec: Any = codec.to(ranks.device)
        self.model = self._new_model() if base is None else self._adopted_model(base)
        self.model.checkpoint_activations = settings.checkpoint_activations
        self.one_pass_from = self._one_pass_from()

        self.caches = self._encode()
        sampler = partial(ClipSampler, self.caches, footage.shares, self.model.config, recipe.clip_length)
        self.sampler, self.held_out = sampler(), sampler(held_out=True)
        self.config = self._world_config()
        self.held_out_losses: dict[str, float] = {}

        shares = settings.rollout_share, settings.action_dropout
        objects = self.codec.objects if getattr(codec, "object_head", None) is not None else None
        self.objective = WorldObjective(
            self.model, ObjectiveSettings(self.one_pass_from, *shares, self.config.reward_range), objects
        )
        self.distributed = distribute(self.objective, self.model.blocks, ranks, settings.parallel)
        self.model.compile_blocks()
        learned = ((name, weight) for name, weight in self.objective.named_parameters() if weight.requires_grad)
        self.average = {name: weight.detach().clone() for name, weight in learned}

    def stage(self, seconds: float | None) -> Stage:
        settings, recipe = self.settings, self.recipe
        # Muon needs whole matrices, which FSDP does not keep.
        optimizers = make_optimizers(self.objective, self.ranks.device, muon=settings.parallel != "fsdp")
        return Stage(
            "transformer",
            self.objective,
            self.distributed,
            optimizers,
            partial(self._batch, self.sampler),
            recipe.batch_size * recipe.clip_length * self.objective.draws * self.codec.frames_per_latent,
            recipe.learning_rate,
            recipe.steps,
            seconds,
            (0.0, self.one_pass_from),
            settings.accumulate,
            self.average,
            settings.previews,
            self._preview,
        )

    def finish(self, progress: dict[str, Any]) -> World | None:
        """The trained world, on the first rank."""
        model = self._averaged_model(torch.float16)
        if model is None:
            return None
        tasks = tasks_by_size(
            self.footage.infos, self.settings.default_task or (self.base and self.base.tasks or [None])[0]
        )
        starts = select_starts(self.sampler, tasks, self.settings.seed)
        if self.base is not None:
            starts, tasks = keep_other_tasks(starts, tasks, self.base)
        # A card travels with its world, so it names no folder of this machine.
        private = FREE_ON_RESUME | {"data", "init", "codec"}
        used = {name: value for name, value in asdict(self.settings).items() if name not in private}
        used |= {name: value for name, value in asdict(self.recipe).items() if name in used}
        run = {"settings": used, **progress, "frames": self.footage.describe()["frames"], **self.held_out_losses}
        earlier = [] if self.base is None else self.base.card.get("training", [])
        card = {"data": self.footage.describe(), "training": [*earlier, run]}
        codec = self.codec.cpu().half()
        return World(replace(self.config, tasks=tasks), model, codec, starts, card=card)

    def _new_model(self) -> ScopeTransformer:
        rows, columns = (side // (PATCH * self.codec.cell) for side in self.footage.frame_size)
        options = self.recipe.transformer | {
            "latent_channels": self.codec.config.latent_channels,
            "frames_per_latent": self.codec.frames_per_latent,
            "text_dim": None,
            "null_action": True,
        }
        if options.get("causal_window"):
            options |= {"grid": (rows, columns), "outcomes": self.footage.has_rewards or self.footage.has_endings}
        if self.settings.action_injection is not None:
            options["action_injection"] = self.settings.action_injection
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.settings.seed)
            return ScopeTransformer(**options)

    def _adopted_model(self, base: World) -> ScopeTransformer:
        if base.transformer.config.grid is not None and base.config.frame_size != self.footage.frame_size:
            raise ValueError(f"--init has frames of {base.config.frame_size}, and the data {self.footage.frame_size}")
        return base.transformer.requires_grad_(True)

    def _one_pass_from(self) -> float:
        """The share of the run after which the energy score takes over from flow matching."""
        settings, share = self.settings, self.recipe.one_pass_share
        if self.base is not None and settings.one_pass_share is None:
            share = float(len(self.base.config.sigmas) == 1)
        if self.model.config.causal_window is None or settings.parallel == "fsdp":
            if settings.one_pass_share:
                raise ValueError("--one-pass-share needs a causal world, and --parallel ddp")
            return 1.0
        return 1 - share

    def _encode(self) -> list[LatentCache]:
        folder, caches = self.settings.cache or self.settings.out / "work", []
        for store in self.footage.stores:
            cache = LatentCache(store, self.codec, self.model.config.latent_channels, self.recipe.clip_length, folder)
            if self.ranks.is_first:
                cache.encode(self.ranks.device, partial(self.monitor.advance, f"encoding store {len(caches) + 1}"))
            self.ranks.barrier()
            cache.open()
            caches.append(cache)
        return caches

    def _world_config(self) -> WorldConfig:
        lows, highs, labelled = zip(*(cache.summarise() for cache in self.caches), strict=True)
        has_head, low, high = self.model.config.outcomes, min(lows), max(highs)
        return WorldConfig(
            fps=self.footage.fps,
            frame_size=self.footage.frame_size,
            sigmas=(1.0,) if self.one_pass_from < 1 else FLOW_SIGMAS,
            controls=tuple(name for name, seen in zip(CONTROLS, np.any(labelled, 0), strict=True) if seen),
            reward_range=(low, high if high > low else 1.0) if has_head and self.footage.has_rewards else None,
            has_endings=has_head and self.footage.has_endings,
        )

    def _batch(self, sampler: ClipSampler, step: int) -> ClipBatch:
        batch = sampler.batch(self.settings.seed, step, self.recipe.batch_size, self.ranks.rank, self.ranks.size)
        # Pinned, the upload does not wait for the GPU, so the next batch is cut while this one trains.
        return ClipBatch(*(part.pin_memory() for part in batch)) if self.ranks.device.type == "cuda" else batch

    def _averaged_model(self, dtype: torch.dtype) -> ScopeTransformer | None:
        """A copy with the averaged weights, on the first rank's CPU."""
        weights: dict[str, Tensor] = gather_weights(self.objective.state_dict() | self.average, self.ranks)
        if not self.ranks.is_first:
            return None
        with torch.device("meta"):
            model = ScopeTransformer.from_config(self.model.config)
        model.load_state_dict({name.removeprefix("model."): w.to(dtype) for name, w in weights.items()}, assign=True)
        return model.eval().requires_grad_(False)

    @torch.no_grad()
    def _preview(self, step: int, phase: float) -> None:
        device = self.ranks.device
        # These few calls would not repay compiling for their shapes.
        with torch.compiler.set_stance("force_eager"):
            if not self.held_out.is_empty:
                self._measure_held_out(step, phase)
            if (model := self._averaged_model(compute_dtype(device))) is not None:
                store = self.footage.stores[0]
                held_out = [clip for clip, info in enumerate(store.clips) if is_held_out(info)]
                world = World(self.config, model.to(device), self.codec)
                if (frames := real_beside_dream(world, store, held_out or list(range(len(store))))) is not None:
                    self.monitor.animation("real above, dream below", step, frames, self.config.fps)

    def _measure_held_out(self, step: int, phase: float) -> None:
        passes = []
        for index in range(HELD_OUT_BATCHES):
            parts = (x.to(self.ranks.device).chunk(self.settings.accumulate) for x in self._batch(self.held_out, index))
            with mixed_precision(self.ranks.device):
                passes += [self.objective(ClipBatch(*part), phase) for part in zip(*parts, strict=True)]
        losses = {name: self.ranks.mean(torch.stack([p[name] for p in passes]).mean()).item() for name in passes[0]}
        self.monitor.scalars("held out", step, losses)
        self.held_out_losses = {f"held_out_{name}": round(loss, 5) for name, loss in losses.items()}
