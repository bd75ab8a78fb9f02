"""Cloning footage: a policy learns the recorded input, favouring the steps that turned out better than expected."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from agents.policy.distribution import level_shares
from agents.policy.network import PadPolicy, blank_policy
from agents.view import REMEMBERED, fit, stack
from world_model.data import Store, is_held_out
from world_model.data.reading import Habitat, Reading
from world_model.pad import LX, RX
from world_model.rewards import as_payments, usual_payment
from world_model.runtime.display import display
from world_model.training.batches.corpus import Corpus

MOST_FRAMES = 150_000  # 1.8 GB
BATCH, LOOK_AHEAD, LEARNING_RATE = 256, 8, 1e-3
VALUE_FIRST = 0.15  # the share of the run in which all steps count alike, since the value is still learning
LARGEST_EDGE = 2.5
# Below this many frames a clone learns its footage by heart, so each batch is varied.
PLENTY_OF_FRAMES, LARGEST_SHIFT, SHIFTS_A_BATCH = 60_000, 2, 8


@dataclass(frozen=True)
class CloneRecipe:
    """Attributes:
    favour: a step weighs exp(favour * advantage), in standard deviations. 0 is a plain clone.
    passes: over the footage, within `fewest_steps` and `most_steps`.
    """

    favour: float = 1.0
    passes: float = 20
    fewest_steps: int = 60
    most_steps: int = 3000
    gamma: float = 0.97
    death_cost: float = 4.0


class Demonstrations:
    """The training clips of some stores, joined end to end at the view's size."""

    def __init__(self, corpus: Corpus, device: torch.device, seed: int) -> None:
        found = [
            (store, clip) for store in corpus.stores for clip, info in enumerate(store.clips) if not is_held_out(info)
        ]
        order = np.random.default_rng(seed).permutation(len(found))
        lengths = np.array([found[index][0].clips[found[index][1]].length for index in order])
        lengths = lengths[lengths.cumsum() - lengths < MOST_FRAMES]
        self.frames = torch.empty(int(lengths.sum()), 64, 64, 3, dtype=torch.uint8, device=device)
        columns = [
            self._read(found[index][0], found[index][1], first)
            for index, first in zip(order, lengths.cumsum() - lengths, strict=False)
        ]
        joined = (torch.from_numpy(np.concatenate(column)).to(device) for column in zip(*columns, strict=True))
        self.reward_unit = usual_payment(as_payments(corpus.labels(1)[0]))
        self.actions, self.known, self.rewards, self.deaths, self.scored, self.sighted, self.age, self.left = joined

    def __len__(self) -> int:
        return len(self.frames)

    def _read(self, store: Store, index: int, first: int) -> tuple[np.ndarray, ...]:
        clip = store.read(index)
        self.frames[first : first + len(clip)] = fit(torch.from_numpy(clip.frames))
        age, always = np.arange(len(clip)), np.ones(len(clip), bool)
        known = np.ones_like(clip.actions, bool) if clip.known is None else clip.known
        rewards = np.zeros(len(clip), np.float32) if clip.rewards is None else clip.rewards
        scored = always & (clip.rewards is not None or clip.terminated is not None)
        sighted = always if clip.blind is None else ~clip.blind
        return clip.actions, known, rewards, (age == age[-1]) & bool(clip.terminated), scored, sighted, age, age[::-1]

    def lead_up(self, moments: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The parts of the view at each moment."""
        back, age = torch.arange(REMEMBERED, 0, -1, device=moments.device), self.age[moments]
        actions = self.actions[(moments[:, None] - back).clamp(min=0)] * (age[:, None] >= back)[..., None]
        return self.frames[moments - (age > 0).long()], self.frames[moments], actions


def clone_footage(
    stores: Sequence[Path],
    device: torch.device,
    seed: int = 0,
    recipe: CloneRecipe | None = None,
    seconds: float = math.inf,
) -> PadPolicy:
    """A policy on the CPU. The schedule shrinks to fit `seconds`."""
    began, recipe, corpus = time.monotonic(), recipe or CloneRecipe(), Corpus(stores, ())
    shown, policy = Demonstrations(corpus, device, seed), blank_policy(seed=seed).to(device)
    policy.settle(Habitat(corpus.reading or Reading(), corpus.frame_size, corpus.fps))
    # Of what the footage never did, neither the clone nor the world knows anything.
    used = sum(level_shares(part, policy.allowed).sum(0) for part in shown.actions.split(2**14)) > 0
    policy.allowed &= used | (policy.levels == 0)
    lesson = _Lesson(policy, shown, recipe, torch.Generator(device).manual_seed(seed))
    steps = int(np.clip(recipe.passes * len(shown) / BATCH, recipe.fewest_steps, recipe.most_steps))
    with display() as bar:
        line, step, done = bar.add_task("Cloning the footage", total=1), 0, 0.0
        while done < 1:
            policy.optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - done)
            policy.optimizer.zero_grad()
            lesson.loss(recipe.favour * (done > VALUE_FIRST)).backward()
            policy.optimizer.step()
            step += 1
            # The clock gets a late start, so that it leaves a run alone, and repeatable, unless that is too slow.
            done = max(step / steps, ((time.monotonic() - began) / seconds - 0.1) / 0.9)
            bar.update(line, completed=done)
    return policy.on_cpu()


class _Lesson:
    def __init__(self, policy: PadPolicy, shown: Demonstrations, recipe: CloneRecipe, generator: torch.Generator):
        self.policy, self.shown, self.recipe, self.generator = policy, shown, recipe, generator
        self.worth = shown.rewards / shown.reward_unit - recipe.death_cost * shown.deaths
        # Each moment's value when it was last drawn. A target needs no pass of its own that way.
        self.values = torch.zeros_like(self.worth)

    def loss(self, favour: float) -> Tensor:
        shown, device = self.shown, self.generator.device
        moments = torch.randint(len(shown), (BATCH,), generator=self.generator, device=device)
        previous, frame, recent, actions = *shown.lead_up(moments), shown.actions[moments]
        if len(shown) < PLENTY_OF_FRAMES:
            self._vary((previous, frame), recent, actions)
        distribution, values = self.policy.judge(stack(previous, frame, recent))
        scored, returns = shown.scored[moments], self._returns(moments)
        self.values[moments] = values.detach()
        edges = (returns - values.detach()) * scored
        edges = edges / (edges.square().sum() / scored.sum().clamp(min=1) + 1e-4).sqrt()
        # A blind step shows what the world does, and nothing of how to play.
        weights = (favour * edges).clamp(max=LARGEST_EDGE).exp() * (shown.sighted[moments] + 1e-3)
        # An unlabelled control reads as at rest, which is what the policy should do with it where nothing says more.
        trust = torch.where(shown.known[moments], 1, 0.01)
        likelihood = ((distribution.log_chances * level_shares(actions, self.policy.allowed)).sum(-1) * trust).sum(1)
        return (
            -(weights * likelihood).sum() / weights.sum()
            + 0.5 * (F.mse_loss(values, returns, reduction="none") * scored).mean()
        )

    def _vary(self, frames: tuple[Tensor, Tensor], recent: Tensor, actions: Tensor) -> None:
        """In place. Half of the rows are mirrored, half lose their memory, and all shift a little."""
        mirrored, sideways = slice(BATCH // 2), [LX, RX]
        # Footage that only ever goes one way has no key for the other.
        allowed = self.policy.allowed[sideways]
        if torch.equal(allowed[:, self.policy.levels < 0].any(1), allowed[:, self.policy.levels > 0].any(1)):
            for picture in frames:
                picture[mirrored] = picture[mirrored].flip(2)
            recent[mirrored, :, sideways] *= -1
            actions[mirrored, sideways] *= -1
        # A hand moves smoothly, so repeating the last action is an easier lesson than looking.
        recent[::2] = 0
        shifts = torch.randint(
            -LARGEST_SHIFT, LARGEST_SHIFT + 1, (SHIFTS_A_BATCH, 2), generator=self.generator, device=actions.device
        )
        for first, shift in enumerate(shifts.tolist()):
            for picture in frames:
                picture[first::SHIFTS_A_BATCH] = picture[first::SHIFTS_A_BATCH].roll(shift, (1, 2))

    def _returns(self, moments: Tensor) -> Tensor:
        shown, gamma = self.shown, self.recipe.gamma
        ahead, left = torch.arange(LOOK_AHEAD, device=moments.device), shown.left[moments]
        rows = (moments[:, None] + ahead).clamp(max=len(shown) - 1)
        paid = (self.worth[rows] * (ahead <= left[:, None]) * gamma**ahead).sum(1)
        goes_on = (left >= LOOK_AHEAD) | ~shown.deaths[moments + left]
        return (
            paid
            + gamma ** (left + 1).clamp(max=LOOK_AHEAD) * goes_on * self.values[moments + left.clamp(max=LOOK_AHEAD)]
        )
