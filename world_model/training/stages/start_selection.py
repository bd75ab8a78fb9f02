"""Chooses the real moments that a world keeps, for dreams to begin from."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch

from world_model.data import ClipInfo
from world_model.data.clip import task_of
from world_model.model.codec import Codec
from world_model.stepping.starts import StartBank
from world_model.training.batches.clips import ClipSampler
from world_model.world import World

# The bank takes about 0.6 bytes a value on disk, and is decoded whole when an env is made.
BANK_VALUES = 3_700_000
OPENING_SHARE = 0.05


def tasks_by_size(infos: Iterable[ClipInfo], first: str | None) -> tuple[str, ...]:
    frames: Counter[str] = Counter()
    for info in infos:
        frames[task_of(info)] += info.length
    return tuple(sorted(frames, key=lambda task: (task != first, -frames[task], task)))


def select_starts(sampler: ClipSampler, tasks: tuple[str, ...], seed: int) -> StartBank:
    """Moments as often as training saw them, and first frames of episodes: at least one of each for every task."""
    rng = np.random.default_rng(seed)
    budget = BANK_VALUES / (sampler.context * np.prod(sampler.sources[0].cache.shape))
    columns: list[list[np.ndarray]] = [[], [], [], []]
    for store, (source, share) in enumerate(zip(sampler.sources, sampler.shares, strict=True)):
        lengths = source.cache.lengths * source.chosen
        scenes = np.array([task_of(info) for info in source.infos])
        opens = np.array([run.start == 0 for run in source.cache.segments])
        for task in np.unique(scenes[source.chosen]):
            frames = lengths * (scenes == task)
            count = int(np.clip(budget * share * frames.sum() / lengths.sum(), 1, frames.sum()))
            openings = rng.permutation(np.flatnonzero(frames * opens))[: 1 + int(OPENING_SHARE * count)]
            anywhere = rng.choice(len(frames), count, p=frames / frames.sum())
            segments = np.concatenate([openings, anywhere])
            opening = np.arange(len(segments)) < len(openings)
            moments = rng.integers(lengths[segments]) * ~opening
            if source.cache.stride > 1:  # Such a codec decodes truly only from a segment's first latent frame.
                moments = np.minimum(sampler.context, lengths[segments]) - 1
            latents, actions, *_ = sampler.cut(store, segments, moments, np.zeros_like(opening))
            rows = sampler.lead * source.cache.stride
            parts = latents[:, : sampler.context], actions[:, :rows], np.full(len(segments), tasks.index(task)), opening
            for column, part in zip(columns, parts, strict=True):
                column.append(part)
    contexts, lead_up, task_index, is_opening = (torch.from_numpy(np.concatenate(column)) for column in columns)
    return StartBank(contexts.transpose(1, 2).float(), lead_up.float(), task_index, is_opening)


def keep_other_tasks(
    bank: StartBank, tasks: tuple[str, ...], base: World, first: str | None
) -> tuple[StartBank, tuple[str, ...]]:
    """A world that is fine-tuned on some of its own tasks goes on offering the rest."""
    old = base.starts
    if old is None or not set(tasks) & set(base.tasks) or old.latents.shape[1:] != bank.latents.shape[1:]:
        return bank, tasks
    merged = tuple(dict.fromkeys((first or base.tasks[0], *base.tasks, *tasks)))
    renumbered = torch.tensor([merged.index(task) for task in base.tasks])[old.task]
    kept = torch.tensor([task not in tasks for task in base.tasks])[old.task]
    pairs = (
        (bank.latents, old.latents),
        (bank.actions, old.actions),
        (torch.tensor([merged.index(task) for task in tasks])[bank.task], renumbered),
        (bank.opening, old.opening),
    )
    return StartBank(*(torch.cat([new, others[kept]]) for new, others in pairs)), merged


@torch.no_grad()
def recode_starts(base: World, codec: Codec) -> None:
    """Brings the starts of a world whose codec was adapted into the new codec's latents."""
    if base.starts is not None:
        parts = [
            codec.encode(base.codec.decode(part).to(codec.device)).cpu() for part in base.starts.latents.split(256)
        ]
        base.starts = replace(base.starts, latents=torch.cat(parts))
