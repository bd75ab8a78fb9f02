from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from world_model import ScopeTransformer
from world_model.model import positions
from world_model.model.attention import Timeline

GOLDEN = Path(__file__).parents[1] / "golden"
CASES = load_file(GOLDEN / "tiny-cases.safetensors")


@pytest.fixture(scope="module")
def released():
    model = ScopeTransformer(dim=64, ffn_dim=96, num_heads=2, num_layers=2, text_dim=16, freq_dim=32)
    shards = (load_file(shard) for shard in (GOLDEN / "tiny").glob("*.safetensors"))
    model.load_state_dict({name: weight for shard in shards for name, weight in shard.items()})
    return model.requires_grad_(False)


@pytest.mark.parametrize("expected", ["output", "output_no_actions"])
def test_denoiser_reproduces_the_release(released, expected):
    latents = CASES["denoise.latents"]
    timesteps = CASES["denoise.timestep"].view(1, 1).repeat(1, latents.shape[2])
    timesteps[:, 0] = 0
    actions = {name: CASES[f"denoise.{name}"] for name in ("sticks", "buttons") if expected == "output"}
    output = released(latents, timesteps, text=CASES["denoise.text"], **actions)
    torch.testing.assert_close(output, CASES[f"denoise.{expected}"], atol=1e-4, rtol=0)


@pytest.mark.parametrize("expected", ["output", "output_sticks_only", "output_buttons_only"])
def test_action_module_reproduces_the_release(released, expected):
    frames = int(CASES["action.grid"][0])
    sticks = None if "buttons" in expected else CASES["action.sticks"]
    buttons = None if "sticks" in expected else CASES["action.buttons"]
    windows = released._action_windows(sticks, buttons, None, frames, torch.float32)
    timeline = Timeline(positions.rotation(torch.arange(frames), 32), None, None)
    output = released.blocks[1].action_attn(CASES["action.tokens"].unflatten(1, (frames, -1)), windows, timeline, None)
    torch.testing.assert_close(output.flatten(1, 2), CASES[f"action.{expected}"], atol=1e-4, rtol=0)


def causal_model(**options):
    torch.manual_seed(0)
    size = {"dim": 32, "ffn_dim": 48, "num_heads": 2, "num_layers": 2, "latent_channels": 3, "text_dim": None}
    streaming = {"frames_per_latent": 1, "causal_window": 4, "past_latents": 2, "null_action": True, "outcomes": True}
    return ScopeTransformer(**size | streaming | options).requires_grad_(False)


def scrambled(model):
    for parameter in model.parameters():
        parameter.add_(0.2 * torch.randn_like(parameter))
    return model


def clip(frames, stride=1):
    rows = stride * (frames + 3)
    return {
        "latents": torch.randn(2, 3, frames, 4, 6),
        "timesteps": 1000 * torch.rand(2, frames),
        "sticks": torch.randn(2, rows, 4),
        "buttons": torch.randint(2, (2, rows, 6)).float(),
        "past": torch.randn(2, 6, frames, 4, 6),
    }


@pytest.mark.parametrize("injection, stride", [("module", 1), ("both", 1), ("global", 1), ("module", 2)])
def test_stepping_equals_the_parallel_pass(injection, stride):
    model, inputs = scrambled(causal_model(action_injection=injection, frames_per_latent=stride)), clip(11, stride)
    parallel = model.predict(**inputs)
    cache = model.new_cache(2, 6, torch.float32)
    for _ in range(2):  # The second round starts on a ring full of stale frames.
        cache.age.zero_()
        for t in range(11):
            frame, rows = slice(t, t + 1), slice(stride * t, stride * (t + 4))
            step = model.predict(
                inputs["latents"][:, :, frame],
                inputs["timesteps"][:, frame],
                sticks=inputs["sticks"][:, rows],
                buttons=inputs["buttons"][:, rows],
                past=inputs["past"][:, :, frame],
                cache=cache,
            )
            cache.age.add_(1)
            torch.testing.assert_close(step.latents, parallel.latents[:, :, frame], atol=1e-4, rtol=0)
            torch.testing.assert_close(step.outcomes, parallel.outcomes[:, frame], atol=1e-4, rtol=0)


@pytest.mark.parametrize("path", ["sticks", "buttons"])
def test_later_actions_cannot_change_earlier_frames(path):
    model, inputs = scrambled(causal_model()), clip(8)
    before = model(**inputs)
    inputs[path][:, 3 + 5 :] = 1 - inputs[path][:, 3 + 5 :]
    after = model(**inputs)
    assert torch.equal(before[:, :, :5], after[:, :, :5])
    assert (before[:, :, 5] - after[:, :, 5]).abs().max() > 1e-3


def test_a_new_action_module_changes_nothing():
    model, inputs = causal_model(), clip(5)
    assert torch.equal(model(**inputs), model(**inputs | {"sticks": None, "buttons": None}))


def test_an_unknown_control_is_ignored_and_differs_from_a_released_one():
    model, inputs = scrambled(causal_model()), clip(5)
    known = torch.arange(10).expand(2, 8, 10) < 4
    released = inputs | {"buttons": torch.zeros(2, 8, 6)}
    assert torch.equal(model(**inputs, known=known), model(**released, known=known))
    assert not torch.allclose(model(**released, known=known), model(**released), atol=1e-3)


def test_too_few_pad_rows_are_refused():
    inputs = clip(5)
    with pytest.raises(ValueError, match="at least 8 pad rows"):
        causal_model()(**inputs | {"sticks": inputs["sticks"][:, :6]})
