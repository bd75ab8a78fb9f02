"""Studying footage: offline Q-learning, which finds what the player should have done and needs no world.

The policy plays each level of each control with a chance of `habit * exp(leaning * advantage)`, which is the best
policy under a KL penalty for leaving the habit. The habit is mostly what the player did just after a moment and not at
it: a person reacts late, and their next input owes less to their last than their present one does.
"""

import math
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from agents.policy.distribution import PadDistribution, level_shares
from agents.policy.network import PadPolicy
from agents.training.demonstrations import Demonstrations
from agents.training.lesson import DEATH_COST, Lesson
from world_model.model.action_module import zeroed
from world_model.training.batches.corpus import Corpus

BATCH = 128
# Passes over the footage, and steps for each square root of a frame, which gives more to under half an hour. After many
# more, the value knows each moment's outcome by heart, and leaves the actions nothing to explain.
PASSES, STEPS_A_ROOT = 8, 8
LOOK_AHEAD, GAMMA = 4, 0.95
REACTION_SECONDS = 0.2
PRESENT_SHARE = 1 / 3  # of the habit's logits, so that an input which the player always timed exactly stays on time
USUAL_WORTH = 0.3  # The steps' worth is scaled to this root mean square, so that the leanings below suit any game.
# The final leaning is `LEANS_BY` over the spread of the recorded actions' advantages. The values assume the usual one.
LEANS_BY, USUAL_LEANING, LARGEST_LEANING = 1.2, 10, 40
SOON_WEIGHT, VALUE_WEIGHT = 1.5, 2
OPINIONS = 5
ASKING = 0.15  # Agreeing takes as long as forming an opinion, and this much of that more for each opinion.


def study_footage(stores: Sequence[Path], device: torch.device, seed: int = 0, seconds: float = math.inf) -> PadPolicy:
    """A policy on the CPU, from footage that has rewards or deaths. With fewer `seconds` it gets fewer opinions.

    A few hundred events leave each network with its own superstitions, so one more learns what several agree on.
    """
    deadline, footage = time.monotonic() + seconds, Demonstrations(Corpus(stores, ()), device, seed, DEATH_COST)
    began, seconds = time.monotonic(), max(1, deadline - time.monotonic())
    scale = USUAL_WORTH / (float(footage.worth[footage.scored].square().mean().sqrt().nan_to_num()) or 1)
    footage.worth *= scale
    opinions: list[_Opinion] = []
    spent = 0.0
    while not opinions or (len(opinions) < OPINIONS and _with_one_more(spent, len(opinions)) < seconds):
        opinions.append(_Opinion(Lesson(footage, OPINIONS * seed + len(opinions))))
        opinions[-1].form(seconds - spent)
        spent = time.monotonic() - began
    leaning = _leaning(opinions, footage)
    policy, *others = (opinion.as_policy(leaning) for opinion in opinions)
    if others:
        policy = _agreement(Lesson(footage, seed), [policy, *others], max(1, seconds - spent))
    for parameter in policy.value_net.parameters():
        parameter.data /= scale
    return policy.on_cpu()


def _with_one_more(spent: float, formed: int) -> float:
    """The seconds that all would take with another opinion, and then the agreement."""
    return spent / formed * ((formed + 1) * (1 + ASKING) + 1)


def _steps(footage: Demonstrations) -> float:
    return max(PASSES * len(footage) / BATCH, STEPS_A_ROOT * math.sqrt(len(footage)))


class _Opinion:
    """A policy whose own head learns what the player did soon after, with two more heads beside it."""

    def __init__(self, lesson: Lesson) -> None:
        self.lesson, self.policy = lesson, lesson.policy
        with torch.random.fork_rng(devices=[]):
            heads = [zeroed(nn.Linear(self.policy.features_dim, self.policy.allowed.numel())) for _ in range(2)]
        self.present_net, self.advantage_net = (head.to(self.policy.device) for head in heads)

    def form(self, seconds: float) -> None:
        heads = *self.present_net.parameters(), *self.advantage_net.parameters()
        self.lesson.take("Studying the footage", self._loss, _steps(self.lesson.shown), seconds, heads)

    def advantages(self, features: Tensor) -> tuple[Tensor, PadDistribution]:
        """Of each level of each control, over what the player would have done; and what that is."""
        present = self.policy.distribution_of(self.present_net(features))
        raw = self.advantage_net(features).view_as(present.log_chances)
        return raw - (raw * present.log_chances.detach().exp()).sum(-1, keepdim=True), present

    def as_policy(self, leaning: float) -> PadPolicy:
        """Logits add up, so the three heads become one."""
        for name in ("weight", "bias"):
            heads = self.policy.action_net, self.present_net, self.advantage_net
            soon, present, advantage = (head.get_parameter(name).data for head in heads)
            soon.lerp_(present, PRESENT_SHARE).add_(advantage, alpha=leaning)
        return self.policy

    def _loss(self, done: Tensor) -> Tensor:
        lesson, shown, policy = self.lesson, self.lesson.shown, self.policy
        places, views, actions = shown.draw(BATCH, max(1, round(REACTION_SECONDS * policy.habitat.fps)))
        features = policy.extract_features(views)
        shares = level_shares(actions.flatten(0, 1), policy.allowed).unflatten(0, actions.shape[:2])
        (advantages, present), values = self.advantages(features), policy.value_net(features).flatten()
        with torch.no_grad():
            leant = (present.log_chances + USUAL_LEANING * advantages).softmax(-1)
            lesson.values[places] = values + (leant * advantages).sum((1, 2))
        expected = values + (advantages * shares[:, 0]).sum((1, 2))
        errors = (shown.returns(places, lesson.values, LOOK_AHEAD, GAMMA) - expected) * shown.scored[places]
        soon = policy.distribution_of(policy.action_net(features))
        return (
            lesson.imitation(present, shares[:, 0], places, 1)
            + SOON_WEIGHT * lesson.imitation(soon, shares[:, 1:].mean(1), places, 1)
            + VALUE_WEIGHT * errors.square().mean()
        )


@torch.no_grad()
def _leaning(opinions: list[_Opinion], footage: Demonstrations) -> float:
    _, views, actions = footage.draw(8 * BATCH)
    agreed = torch.stack([one.advantages(one.policy.extract_features(views))[0] for one in opinions]).mean(0)
    spread = float((agreed * level_shares(actions[:, 0], opinions[0].policy.allowed)).sum((1, 2)).std())
    return LEANS_BY / max(spread, LEANS_BY / LARGEST_LEANING)


def _agreement(lesson: Lesson, policies: list[PadPolicy], seconds: float) -> PadPolicy:
    lesson.policy.take_from(policies[0])

    def loss(done: Tensor) -> Tensor:
        views = lesson.shown.draw(BATCH).views
        with torch.no_grad():
            judged = [policy.judge(views) for policy in policies]
        agreed = lesson.policy.distribution_of(torch.stack([one.log_chances for one, _ in judged]).mean(0).flatten(1))
        distribution, values = lesson.policy.judge(views)
        errors = values - torch.stack([one for _, one in judged]).mean(0)
        return (agreed.divergence_from(distribution).sum(1) + errors.square()).mean()

    lesson.take("Joining the opinions", loss, _steps(lesson.shown), seconds)
    return lesson.policy
