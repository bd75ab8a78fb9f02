"""Studying footage: offline Q-learning, which finds what the player should have done and needs no world.

The policy plays each level of each control with a chance of `habit * exp(LEANING * advantage)`, which is the best
policy under a KL penalty for leaving the habit. The habit is mostly what the player did just after a moment and not at
it: a person reacts late, and their next input owes less to their last than their present one does.
"""

import math
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from agents.policy.distribution import level_shares
from agents.policy.network import PadPolicy
from agents.training.demonstrations import Demonstrations
from agents.training.lesson import DEATH_COST, Lesson
from world_model.model.action_module import zeroed
from world_model.training.batches.corpus import Corpus

BATCH = 128
# Steps for each square root of a frame: eight passes over half an hour. After many more, the value knows each moment's
# outcome by heart, and leaves the actions nothing to explain.
STEPS_A_ROOT = 7.5
LOOK_AHEAD, GAMMA = 4, 0.95
REACTION_SECONDS = 0.2
PRESENT_SHARE = 1 / 3  # of the habit's logits, so that an input which the player always timed exactly stays on time
LEANING, USUAL_WORTH = 10, 0.3  # The steps' worth is scaled to this root mean square, so that one leaning suits all.
SOON_WEIGHT, VALUE_WEIGHT = 1.5, 2
OPINIONS, AGREEING = 5, 1.8  # Agreeing takes about this many times as long as forming an opinion.


def study_footage(stores: Sequence[Path], device: torch.device, seed: int = 0, seconds: float = math.inf) -> PadPolicy:
    """A policy on the CPU, from footage that has rewards or deaths. With fewer `seconds` it gets fewer opinions.

    A few hundred events leave each network with its own superstitions, so one more learns what several agree on.
    """
    began, footage = time.monotonic(), Demonstrations(Corpus(stores, ()), device, seed, DEATH_COST)
    scale = USUAL_WORTH / (float(footage.worth[footage.scored].square().mean().sqrt().nan_to_num()) or 1)
    footage.worth *= scale
    opinions: list[PadPolicy] = []
    spent = 0.0
    # There must be time for one more, and then for the agreement.
    while not opinions or (len(opinions) < OPINIONS and spent * (1 + (1 + AGREEING) / len(opinions)) < seconds):
        opinions.append(_opinion(Lesson(footage, OPINIONS * seed + len(opinions)), seconds - spent))
        spent = time.monotonic() - began
    policy = opinions[0] if len(opinions) == 1 else _agreement(Lesson(footage, seed), opinions, max(1, seconds - spent))
    for parameter in policy.value_net.parameters():
        parameter.data /= scale
    return policy.on_cpu()


def _agreement(lesson: Lesson, opinions: list[PadPolicy], seconds: float) -> PadPolicy:
    lesson.policy.take_from(opinions[0])

    def loss(done: float) -> Tensor:
        views = lesson.shown.draw(BATCH).views
        with torch.no_grad():
            judged = [opinion.judge(views) for opinion in opinions]
        agreed = lesson.policy.distribution_of(torch.stack([one.log_chances for one, _ in judged]).mean(0).flatten(1))
        distribution, values = lesson.policy.judge(views)
        errors = values - torch.stack([one for _, one in judged]).mean(0)
        return (agreed.divergence_from(distribution) + errors.square()).mean()

    lesson.take("Joining the opinions", loss, STEPS_A_ROOT * len(lesson.shown) ** 0.5, seconds)
    return lesson.policy


def _opinion(lesson: Lesson, seconds: float) -> PadPolicy:
    shown, policy, soon_net = lesson.shown, lesson.policy, lesson.policy.action_net
    reaction = max(1, round(REACTION_SECONDS * policy.habitat.fps))
    with torch.random.fork_rng(devices=[]):
        advantage_net, present_net = (
            zeroed(nn.Linear(*soon_net.weight.shape[::-1])).to(policy.device) for _ in range(2)
        )
    policy.optimizer.param_groups[0]["params"] += [*advantage_net.parameters(), *present_net.parameters()]

    def loss(done: float) -> Tensor:
        places, views, actions = shown.draw(BATCH, reaction)
        features = policy.extract_features(views)
        shares = level_shares(actions.flatten(0, 1), policy.allowed).unflatten(0, actions.shape[:2])
        soon, present = (policy.distribution_of(net(features)) for net in (soon_net, present_net))
        # Measured from what the player would have done there, so that the value is that of their own play.
        advantages = advantage_net(features).view_as(present.log_chances)
        advantages = advantages - (advantages * present.log_chances.detach().exp()).sum(-1, keepdim=True)
        values = policy.value_net(features).flatten()
        with torch.no_grad():
            leant = (present.log_chances + LEANING * advantages).softmax(-1)
            lesson.values[places] = values + (leant * advantages).sum((1, 2))
        expected = values + (advantages * shares[:, 0]).sum((1, 2))
        errors = (shown.returns(places, lesson.values, LOOK_AHEAD, GAMMA) - expected) * shown.scored[places]
        return (
            lesson.imitation(present, shares[:, 0], places, 1)
            + SOON_WEIGHT * lesson.imitation(soon, shares[:, 1:].mean(1), places, 1)
            + VALUE_WEIGHT * errors.square().mean()
        )

    lesson.take("Studying the footage", loss, STEPS_A_ROOT * len(shown) ** 0.5, seconds)
    for name in ("weight", "bias"):
        soon, present, advantage = (net.get_parameter(name).data for net in (soon_net, present_net, advantage_net))
        soon.lerp_(present, PRESENT_SHARE).add_(advantage, alpha=LEANING)
    return policy
