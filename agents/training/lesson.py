"""What cloning and studying share: a new policy, its footage, and a schedule that fits the time."""

import time
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from agents.policy.distribution import PadDistribution, level_shares
from agents.policy.network import blank_policy
from agents.policy.optimizer import PolicyOptimizer
from agents.training.demonstrations import Demonstrations
from world_model.runtime.display import display
from world_model.runtime.graphs import graphed

LEARNING_RATE = 1e-3
FEWEST_STEPS, MOST_STEPS = 200, 3000
DEATH_COST = 4.0


class Lesson:
    def __init__(self, shown: Demonstrations, seed: int) -> None:
        self.shown, self.policy = shown, blank_policy(seed=seed).to(shown.frames.device)
        self.policy.settle(shown.habitat)
        # Of what the footage never did, neither the policy nor the world knows anything.
        used = sum(level_shares(part, self.policy.allowed).sum(0) for part in self.shown.actions.split(2**14)) > 0
        self.policy.allowed &= used | (self.policy.levels == 0)
        # Each moment's value when it was last drawn. A target needs no pass of its own that way.
        self.values = torch.zeros_like(self.shown.worth)

    def imitation(self, distribution: PadDistribution, shares: Tensor, places: Tensor, weights: Tensor | int) -> Tensor:
        """The weighted cross-entropy of `shares`, which `level_shares` gives."""
        # A blind step shows what the world does, and nothing of how to play.
        counted = weights * (self.shown.sighted[places] + 1e-3)
        # An unlabelled control reads as at rest, which is what the policy should do with it where nothing says more.
        trust = torch.where(self.shown.known[places], 1, 0.01)
        return -(counted * ((distribution.log_chances * shares).sum(-1) * trust).sum(1)).sum() / counted.sum()

    def take(
        self, title: str, loss: Callable[[Tensor], Tensor], steps: float, seconds: float, heads: Iterable[Tensor] = ()
    ) -> None:
        """Minimises `loss`, which is given the share of the run that is done. The schedule shrinks to fit `seconds`."""
        began, device, steps = time.monotonic(), self.policy.device, min(max(steps, FEWEST_STEPS), MOST_STEPS)
        rate = torch.zeros((), device=device)
        optimizer = PolicyOptimizer([*self.policy.parameters(), *heads], rate)

        def take_step(done: Tensor) -> Tensor:
            rate.copy_(LEARNING_RATE * (1.5 * (1 - done)).clamp(max=1))
            optimizer.zero_grad()
            (value := loss(done)).backward()
            optimizer.step()
            return value.detach()

        update = graphed(take_step, device, [self.shown.generator])
        with display() as bar:
            line, step, done = bar.add_task(title, total=1), 0, 0.0
            while done < 1:
                update(torch.tensor(done)).item()  # Waiting for the device keeps the clock honest.
                step += 1
                # The clock gets a late start, so that it leaves a run alone, and repeatable, unless that is too slow.
                done = max(step / steps, ((time.monotonic() - began) / seconds - 0.1) / 0.9)
                bar.update(line, completed=done)
            bar.remove_task(line)
