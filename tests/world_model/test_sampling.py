from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from tests.tiny_release import GOLDEN
from world_model import ScopeTransformer
from world_model.pad import CONTROLS
from world_model.release.random import random_transformer
from world_model.stepping.sampling import ClipDenoiser, shifted_sigmas

CASES = load_file(GOLDEN / "tiny-cases.safetensors")
NOISE, FIRST = CASES["sample.noise"], CASES["sample.first_latent"]
ACTIONS = torch.cat([CASES["sample.sticks"], CASES["sample.buttons"]], -1)
TIMESTEPS = 1000.0 * (torch.arange(7) > 0)[None]
PINNED = torch.cat([FIRST, NOISE[:, :, 1:]], 2)


@pytest.fixture
def sampler():
    model = ScopeTransformer.from_release(GOLDEN / "tiny")
    return ClipDenoiser(model, shifted_sigmas(4), CASES["sample.text"], CASES["sample.negative_text"], text_guidance=5)


def test_the_schedule_is_the_releases():
    sigmas = torch.tensor(shifted_sigmas(30))
    torch.testing.assert_close(sigmas, CASES["schedule.sigmas"], atol=1e-6, rtol=0)
    torch.testing.assert_close(1000 * sigmas, CASES["schedule.timesteps"], atol=1e-3, rtol=0)


def test_the_sampler_reproduces_the_release(sampler):
    steps = []
    output = sampler.sample(NOISE, FIRST, ACTIONS, steps.append)
    torch.testing.assert_close(steps[0], CASES["sample.after_step_1"], atol=1e-3, rtol=0)
    torch.testing.assert_close(output, CASES["sample.output"], atol=1e-3, rtol=0)


def test_bfloat16_rounds_timesteps_as_the_release_does(sampler):
    seen = []
    sampler.model.to(torch.bfloat16).forward = lambda x, timesteps, *_, **__: seen.append(timesteps[0, 1]) or x
    replace(sampler, sigmas=shifted_sigmas(30), text_guidance=1).sample(NOISE, FIRST, ACTIONS)
    assert torch.equal(torch.stack(seen).float(), CASES["schedule.timesteps_bf16"])


def test_action_guidance_of_the_release_extrapolates_from_the_skipped_action_modules(sampler):
    output = replace(sampler, sigmas=(1.0,), text_guidance=1, action_guidance=3).sample(NOISE, FIRST, ACTIONS)
    null = sampler.model(PINNED, TIMESTEPS, sampler.text)
    acted = sampler.model(PINNED, TIMESTEPS, sampler.text, CASES["sample.sticks"], CASES["sample.buttons"])
    expected = PINNED - (null + 3 * (acted - null))
    torch.testing.assert_close(output[:, :, 1:], expected[:, :, 1:], atol=1e-4, rtol=0)


def test_a_learned_null_action_stands_in_for_guidance_and_for_unlabelled_controls():
    size = {"dim": 32, "ffn_dim": 32, "num_heads": 2, "num_layers": 1, "text_dim": None}
    model = random_transformer(torch.device("cpu"), torch.float32, **size, null_action=True, prediction="clean")
    pad = ACTIONS[..., :4], ACTIONS[..., 4:]
    null, acted = (model(PINNED, TIMESTEPS, None, *pad, (torch.arange(10) < n).expand_as(ACTIONS)) for n in (0, 4))
    output = ClipDenoiser(model, (1.0,), action_guidance=2, controls=CONTROLS[:4]).sample(NOISE, FIRST, ACTIONS)
    torch.testing.assert_close(output[:, :, 1:], (2 * acted - null)[:, :, 1:], atol=1e-4, rtol=0)
