"""Draws batches of training clips from latent caches."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from world_model.data import is_held_out
from world_model.data.clip import task_of
from world_model.model.transformer import scene_numbers
from world_model.pad import SIDEWAYS
from world_model.training.batches.captions import CaptionCache
from world_model.training.batches.latent_cache import LatentCache

# Every episode begins at a first frame, so those are drawn more often than their share.
EXTRA_DRAWS_OF_A_FIRST_FRAME = 3
# Some clips forget what came before them, as a dream that starts from a lone picture must.
STANDING_START_SHARE = 0.05
# Some go without their caption, so that the empty prompt works too. As many are not told their scene.
UNCAPTIONED_SHARE = 0.1


class ClipBatch(NamedTuple):
    """Clips of `length` transitions. One may run past its episode's end, or deaths would never be seen."""

    latents: Tensor  # (batch, context + length, channels, h, w)
    actions: Tensor  # (batch, rows, 10), as the transformer takes them
    known: Tensor  # bool, like actions
    has_target: Tensor  # bool (batch, length): a frame follows this action
    blind: Tensor  # bool (batch, length): this action was chosen without looking at the screen
    outcomes: Tensor  # (batch, length, 2): the reward, and 1 for a death
    has_outcome: Tensor  # bool, like outcomes
    scene: Tensor  # int64 (batch,)
    text: Tensor  # (batch, words, text_dim): the embedded caption; without words for a model that reads none
    keys: Tensor  # int64 (batch,): each clip's source of noise


class Source:
    """The training or the held-out segments of one cache."""

    def __init__(self, cache: LatentCache, held_out: bool) -> None:
        self.cache = cache
        self.infos = [cache.store.clips[run.clip] for run in cache.segments]
        self.chosen = np.array([is_held_out(info) == held_out for info in self.infos])
        self.draws = np.cumsum(self.chosen * (cache.lengths + EXTRA_DRAWS_OF_A_FIRST_FRAME))
        ends = [run.stop == info.length for run, info in zip(cache.segments, self.infos, strict=True)]
        self.dies = np.array([bool(info.terminated) for info in self.infos]) & ends
        self.labelled = np.array([(info.has_rewards, info.terminated is not None) for info in self.infos])

    def locate(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turns numbers in [0, 1) into segments, and latent frames in them."""
        draws = (shares * self.draws[-1]).astype(np.int64)
        segments = np.searchsorted(self.draws, draws, side="right")
        return segments, np.maximum(0, self.cache.lengths[segments] - (self.draws[segments] - draws))


class ClipSampler:
    """A batch is a pure function of the seed and the step, so runs resume exactly, on any number of ranks."""

    def __init__(
        self,
        caches: Sequence[LatentCache],
        shares: Sequence[float],
        model: Any,
        length: int,
        captions: CaptionCache | None = None,
        held_out: bool = False,
    ) -> None:
        """`model` is the transformer's config."""
        self.sources = [Source(cache, held_out) for cache in caches]
        weights = np.array(shares) * [source.chosen.any() for source in self.sources]
        self.is_empty = not weights.any()
        self.shares = weights / (weights.sum() or 1)
        self.captions, self.model = captions, model
        self.length, self.causal = length, model.causal_window is not None
        self.context = max(model.past_latents, 1)
        self.lead = model.action_window - 1 if self.causal else 0

    def batch(self, seed: int, step: int, size: int, rank: int = 0, ranks: int = 1) -> ClipBatch:
        """This rank's share of a batch of `size` clips."""
        rng = np.random.default_rng([seed, step])
        mine = slice(rank * size // ranks, (rank + 1) * size // ranks)
        stores = np.sort(rng.choice(len(self.sources), size, p=self.shares))[mine]
        places, standing = rng.random(size)[mine], rng.random(size)[mine] < STANDING_START_SHARE
        parts, infos = [], []
        for store in np.unique(stores):
            source, rows = self.sources[store], stores == store
            segments, starts = source.locate(places[rows])
            if not self.causal:
                # All frames see each other, so the clip should not run off the end.
                whole = np.maximum(0, source.cache.lengths[segments] - 1 - self.length)
                starts = np.minimum(starts, whole)
            parts.append(self.cut(store, segments, starts, standing[rows]))
            infos += [source.infos[segment] for segment in segments]
        columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
        keys, text = torch.from_numpy(rng.integers(2**63, size=size)[mine]), torch.empty(len(stores), 0, 0)
        if self.captions is not None:
            shown = np.where(
                rng.random(size)[mine] < UNCAPTIONED_SHARE, "", np.array([info.caption for info in infos], object)
            )
            text = torch.stack([self.captions[caption] for caption in shown])
        is_told = torch.from_numpy(rng.random(size)[mine] >= UNCAPTIONED_SHARE)
        scenes = scene_numbers(self.model, map(task_of, infos)) * is_told
        return ClipBatch._make([*map(torch.from_numpy, columns), scenes, text, keys])

    def cut(self, store: int, segments: np.ndarray, starts: np.ndarray, standing: np.ndarray) -> list[np.ndarray]:
        """The fields of `ClipBatch` before the scene, for clips whose first action is on latent frame `starts`."""
        source, cache = self.sources[store], self.sources[store].cache
        before = max(self.context - 1, self.lead)
        moments = starts[:, None] + np.arange(-before, self.length + 1)
        earliest, last = (starts * standing)[:, None], cache.lengths[segments, None] - 1
        records = np.asarray(cache.records).take(cache.firsts[segments, None] + moments.clip(earliest, last))
        acted = slice(before - self.lead, -1)
        actions = records["actions"][:, acted] * (moments >= earliest)[:, acted, None, None]
        steps, now = records[:, before:-1], moments[:, before:-1]
        deaths = (now == last) & source.dies[segments, None]
        return [
            records["latent"][:, before - self.context + 1 :],
            actions.reshape(len(segments), -1, actions.shape[-1]),
            records["known"][:, acted].reshape(len(segments), -1, actions.shape[-1]),
            now < last,
            steps["blind"],
            np.stack([steps["reward"], deaths], -1),
            (now <= last)[..., None] & source.labelled[segments, None],
        ]


def mirrored(batch: ClipBatch) -> ClipBatch:
    """Every other clip of a `PixelCodec`'s latents is flipped in place, with its sticks. That doubles the footage."""
    batch.latents[::2] = batch.latents[::2].flip(-1)
    batch.actions[::2, :, SIDEWAYS] *= -1
    return batch
