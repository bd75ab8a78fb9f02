"""Footage as a policy learns from it: moments with their views, what was played next, and what came of it."""

from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from agents.view import REMEMBERED, VIEW_SIZE, fit, stack
from world_model.data import Store, is_held_out
from world_model.data.reading import Habitat, Reading
from world_model.pad import SIDEWAYS, goes_both_ways
from world_model.rewards import as_payments, usual_payment
from world_model.training.batches.corpus import Corpus

MOST_FRAMES = 150_000  # 1.8 GB
# Below this many frames a policy learns its footage by heart, so each batch is varied.
PLENTY_OF_FRAMES = 60_000
SHIFTS = tuple(product(range(-2, 3), repeat=2))


class Moments(NamedTuple):
    places: Tensor  # int64 (rows,), in the demonstrations
    views: Tensor
    actions: Tensor  # (rows, 1 + ahead, 10): the action there and those after it, which end on the clip's last


class Demonstrations:
    """The training clips of some stores, joined end to end at the view's size.

    Attributes:
        worth: of each step: its reward in the footage's commonest payment, less the cost of a death.
        scored: whether that is known.
        age, left: how many steps of its clip lie before it, and after it.
    """

    def __init__(self, corpus: Corpus, device: torch.device, seed: int, death_cost: float) -> None:
        found = [
            (store, clip) for store in corpus.stores for clip, info in enumerate(store.clips) if not is_held_out(info)
        ]
        order = np.random.default_rng(seed).permutation(len(found))
        lengths = np.array([found[index][0].clips[found[index][1]].length for index in order])
        lengths = lengths[lengths.cumsum() - lengths < MOST_FRAMES]
        self.frames = torch.empty(int(lengths.sum()), *VIEW_SIZE, 3, dtype=torch.uint8, device=device)
        columns = [
            self._read(found[index][0], found[index][1], first)
            for index, first in zip(order, (lengths.cumsum() - lengths).tolist(), strict=False)
        ]
        joined = (torch.from_numpy(np.concatenate(column)).to(device) for column in zip(*columns, strict=True))
        self.actions, self.known, rewards, self.deaths, self.scored, self.sighted, self.age, self.left = joined
        self.worth = rewards / usual_payment(as_payments(corpus.labels(1)[0])) - death_cost * self.deaths
        self.habitat = Habitat(corpus.reading or Reading(), corpus.frame_size, corpus.fps)
        self._mirrors, self.generator = goes_both_ways(self.actions), torch.Generator(device).manual_seed(seed)

    def __len__(self) -> int:
        return len(self.frames)

    def draw(self, rows: int, ahead: int = 0) -> Moments:
        places = torch.randint(len(self), (rows,), generator=self.generator, device=self.frames.device)
        back, age = torch.arange(REMEMBERED, 0, -1, device=places.device), self.age[places]
        recent = self.actions[(places[:, None] - back).clamp(min=0)] * (age[:, None] >= back)[..., None]
        onward = torch.arange(1 + ahead, device=places.device).minimum(self.left[places, None])
        frames = self.frames.index_select(0, places - (age > 0).long()), self.frames.index_select(0, places)
        actions = self.actions[places[:, None] + onward]
        if len(self) < PLENTY_OF_FRAMES:
            self._vary(frames, recent, actions)
        return Moments(places, stack(*frames, recent), actions)

    def returns(self, places: Tensor, values: Tensor, steps: int, gamma: float) -> Tensor:
        """The discounted worth of the next `steps`, and then `values`, which has one for every place."""
        ahead, left = torch.arange(steps, device=places.device), self.left[places]
        rows = (places[:, None] + ahead).clamp(max=len(self) - 1)
        paid = (self.worth[rows] * (ahead <= left[:, None]) * gamma**ahead).sum(1)
        # What follows a clip is unknown, so it is worth the usual. Its own last value would pay that step for ever.
        after_the_clip = values.mean() * ~self.deaths[places + left]
        then = torch.where(left >= steps, values[places + left.clamp(max=steps)], after_the_clip)
        return paid + gamma ** (left + 1).clamp(max=steps) * then

    def _read(self, store: Store, index: int, first: int) -> tuple[np.ndarray, ...]:
        clip = store.read(index)
        self.frames[first : first + len(clip)] = fit(torch.from_numpy(clip.frames))
        age, always = np.arange(len(clip)), np.ones(len(clip), bool)
        known = np.ones_like(clip.actions, bool) if clip.known is None else clip.known
        rewards = np.zeros(len(clip), np.float32) if clip.rewards is None else clip.rewards
        scored = always & (clip.rewards is not None or clip.terminated is not None)
        sighted = always if clip.blind is None else ~clip.blind
        return clip.actions, known, rewards, (age == age[-1]) & bool(clip.terminated), scored, sighted, age, age[::-1]

    def _vary(self, frames: tuple[Tensor, Tensor], recent: Tensor, actions: Tensor) -> None:
        """In place. Half of the rows are mirrored, half lose their memory, and all shift a little."""
        if self._mirrors:
            mirrored = slice(len(actions) // 2)
            for picture in frames:
                picture[mirrored] = picture[mirrored].flip(2)
            for pads in (recent, actions):
                pads[mirrored, :, SIDEWAYS] *= -1
        # A hand moves smoothly, so repeating the last action is an easier lesson than looking.
        recent[::2] = 0
        for first, shift in enumerate(SHIFTS):
            for picture in frames:
                picture[first :: len(SHIFTS)] = picture[first :: len(SHIFTS)].roll(shift, (1, 2))
