"""Training the transformer, and making a world of the result."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from world_model.config import WorldConfig
from world_model.data import is_held_out
from world_model.model.codec import Codec
from world_model.model.transformer import ScopeTransformer
from world_model.runtime.devices import compute_dtype, mixed_precision
from world_model.runtime.display import say
from world_model.runtime.errors import InputError
from world_model.runtime.memory import free_bytes
from world_model.stepping.sampling import NEGATIVE_PROMPT
from world_model.training.batches.captions import CaptionCache
from world_model.training.batches.clips import ClipBatch, ClipSampler, mirrored
from world_model.training.batches.corpus import Corpus
from world_model.training.batches.latent_cache import LatentCache
from world_model.training.loop import Stage
from world_model.training.monitor import TrainingLog
from world_model.training.parallel import Ranks, distribute
from world_model.training.settings import WorldSettings
from world_model.training.stages.export import plain_model, storage_dtype, world_card, world_config
from world_model.training.stages.objective import ObjectiveSettings, WorldObjective
from world_model.training.stages.origin import initial_model
from world_model.training.stages.preview import real_beside_dream
from world_model.training.stages.start_selection import keep_other_tasks, select_starts, tasks_by_size
from world_model.world import World

HELD_OUT_BATCHES = 4


class WorldTraining:
    def __init__(
        self,
        settings: WorldSettings,
        footage: Corpus,
        codec: Codec,
        base: World | None,
        meaning: WorldConfig,
        ranks: Ranks,
        monitor: TrainingLog,
    ) -> None:
        self.settings, self.footage, self.base, self.ranks, self.monitor = settings, footage, base, ranks, monitor
        self.recipe = recipe = settings.recipe(ranks.device.type == "cpu")
        if recipe.batch_size % (ranks.size * settings.accumulate):
            passes = f"{ranks.size} rank(s) of {settings.accumulate} pass(es)"
            raise InputError(f"A batch of {recipe.batch_size} clips does not divide among {passes}")
        self.codec: Any = codec.to(ranks.device)
        self.cache_folder = settings.cache or settings.out / "work"
        captions, self.prompts = self._embed_captions()
        text_dim = None if captions is None else captions[""].shape[-1]
        self.model = initial_model(settings, footage, codec, base, text_dim, len(meaning.bands))
        self.model.checkpoint_activations = settings.checkpoint_activations
        self.one_pass_from = self._one_pass_from()
        if self.model.config.causal_window is None:
            # All frames see each other, so padding a short clip would show the model a future that stands still.
            longest = (max(info.length for info in footage.infos) - 1) // codec.frames_per_latent
            self.recipe = recipe = replace(recipe, clip_length=min(recipe.clip_length, longest))

        caches = self._encode()
        sampler = partial(ClipSampler, model=self.model.config, length=recipe.clip_length, captions=captions)
        self.unmirrored, self.held_out = (sampler(caches, footage.shares, held_out=held) for held in (False, True))
        self.sampler, self.mirrors = self.unmirrored, self.model.mover is not None and footage.is_worth_mirroring
        # Only a codec of this very run has seen mirror images.
        if (settings.out / "work" / "codec").exists() and footage.is_worth_mirroring:
            self.sampler = sampler(caches + self._encode(mirrored=True), 2 * footage.shares)
        rolls_out = self.model.mover is None and any(cache.records["blind"].any() for cache in caches)
        self.settings = settings = replace(settings, rollout_share=settings.rollout_share * rolls_out)
        one_pass = self.one_pass_from < 1
        self.config = world_config(self.model, meaning, base, recipe.clip_length, one_pass, settings.text_encoder)
        self.held_out_losses: dict[str, float] = {}

        shares = settings.rollout_share, settings.action_dropout
        self.objective = WorldObjective(
            self.model, ObjectiveSettings(self.one_pass_from, *shares, self.config.bands, codec.object_channels)
        )
        self.distributed = distribute(self.objective, self.model.blocks, ranks, settings.parallel)
        self.objective.compile_parts()
        learned = ((name, weight) for name, weight in self.objective.named_parameters() if weight.requires_grad)
        self.average = {name: weight.detach().clone() for name, weight in learned}

    def stage(self, seconds: float | None) -> Stage:
        settings, recipe = self.settings, self.recipe
        return Stage(
            "transformer",
            self.objective,
            self.distributed,
            partial(self._batch, self.sampler),
            recipe.batch_size * recipe.clip_length * self.codec.frames_per_latent,
            recipe.learning_rate,
            recipe.steps,
            seconds,
            (0.0, self.one_pass_from),
            recipe.muon and settings.parallel != "fsdp",  # Muon needs whole matrices, which FSDP does not keep.
            settings.accumulate,
            self.average,
            settings.previews,
            self._preview,
        )

    def finish(self, progress: dict[str, Any]) -> World | None:
        """The trained world, on the first rank."""
        model = self._averaged_model(storage_dtype(self.model))
        if model is None:
            return None
        tasks = tasks_by_size(
            self.footage.infos, self.settings.default_task or ((self.base and self.base.tasks) or [None])[0]
        )
        starts = select_starts(self.unmirrored, tasks, self.settings.seed)
        if self.base is not None:
            starts, tasks = keep_other_tasks(starts, tasks, self.base, self.settings.default_task)
        card = world_card(
            self.settings,
            replace(self.recipe, one_pass_share=1 - self.one_pass_from),
            self.footage,
            self.base,
            progress | self.held_out_losses,
        )
        # The clone is of the same game, so it stays with a world that keeps its tasks.
        kept = (
            self.base.folder
            if self.base is not None
            and set(self.base.tasks) & set(tasks)
            and self.config.reading == self.base.config.reading
            else None
        )
        if kept is not None and self.base is not None and self.base.steadier is not None:
            say("A steadier fits only the weights that it learned beside. `steady` gives this world one of its own.")
        return World(
            replace(self.config, tasks=tasks), model, self.codec.cpu().half(), starts, self.prompts, card, kept
        )

    def _embed_captions(self) -> tuple[CaptionCache | None, dict[str, Tensor]]:
        """All captions, and the prompts that the world keeps so that it runs without the text encoder."""
        if self.settings.text_encoder is None:
            return None, {}
        counts = Counter(info.caption for info in self.footage.infos)
        kept = [counts.most_common(1)[0][0], "", NEGATIVE_PROMPT]
        captions = CaptionCache(self.cache_folder / "captions", self.settings.text_encoder)
        held_out_too = (info.caption for store in self.footage.stores for info in store.clips)
        captions.fill([*kept, *held_out_too], self.ranks, partial(self.monitor.advance, "embedding captions"))
        return captions, {prompt: captions[prompt] for prompt in kept}

    def _one_pass_from(self) -> float:
        """The share of the run after which the energy score takes over from flow matching."""
        settings, share = self.settings, self.recipe.one_pass_share
        if self.base is not None and settings.one_pass_share is None:
            share = float(len(self.base.config.sigmas) == 1)
        if self.model.config.causal_window is None or settings.parallel == "fsdp":
            if settings.one_pass_share:
                raise InputError("--one-pass-share needs a causal world, and --parallel ddp")
            return 1.0
        return 1 - share

    def _encode(self, mirrored: bool = False) -> list[LatentCache]:
        caches: list[LatentCache] = []
        for store in self.footage.stores:
            channels = self.model.config.latent_channels
            cache = LatentCache(store, self.codec, channels, self.recipe.clip_length, self.cache_folder, mirrored)
            cache.encode(self.ranks, partial(self.monitor.advance, f"encoding store {len(caches) + 1}"))
            cache.open()
            caches.append(cache)
        return caches

    def _batch(self, sampler: ClipSampler, step: int) -> ClipBatch:
        batch = sampler.batch(self.settings.seed, step, self.recipe.batch_size, self.ranks.rank, self.ranks.size)
        if self.mirrors and sampler is self.sampler:
            batch = mirrored(batch)
        # Pinned, the upload does not wait for the GPU, so the next batch is cut while this one trains.
        return ClipBatch(*(part.pin_memory() for part in batch)) if self.ranks.device.type == "cuda" else batch

    def _averaged_model(self, dtype: torch.dtype) -> ScopeTransformer | None:
        return plain_model(self.model.config, self.objective.state_dict() | self.average, dtype, self.ranks)

    @torch.no_grad()
    def _preview(self, step: int, phase: float) -> None:
        device = self.ranks.device
        # These few calls would not repay compiling for their shapes.
        with torch.compiler.set_stance("force_eager"):
            if not self.held_out.is_empty:
                self._measure_held_out(step, phase)
            # The animation needs a second, whole model and room to run it. It is not worth a failed run.
            dtype = compute_dtype(device)
            fits = self.ranks.broadcast(free_bytes(device) > 2 * dtype.itemsize * self.model.num_parameters())
            if fits and (model := self._averaged_model(dtype)) is not None:
                store = self.footage.stores[0]
                held_out = [clip for clip, info in enumerate(store.clips) if is_held_out(info)]
                world = World(self.config, model.to(device), self.codec, prompts=self.prompts)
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
