import json

import pytest
import torch

from tests.tiny_release import GOLDEN, tiny_vae, write_wan
from world_model import ScopeTransformer
from world_model.training.stages.adapt import choose_trained, extended, load_base, merge_lora


def clip(frames=3, rows=9):
    torch.manual_seed(1)
    return {
        "latents": torch.randn(2, 48, frames, 4, 6),
        "timesteps": 1000 * torch.rand(2, frames),
        "text": torch.randn(2, 5, 16),
        "sticks": torch.randn(2, rows, 4),
        "buttons": torch.randint(2, (2, rows, 6)).float(),
    }


def learning(model):
    return {name for name, parameter in model.named_parameters() if parameter.requires_grad}


@pytest.fixture
def released():
    return ScopeTransformer.from_release(GOLDEN / "tiny")


def test_a_wan_checkpoint_with_new_action_modules_computes_what_it_did(tmp_path):
    wan, inputs = write_wan(tmp_path), clip()
    world = load_base(tmp_path, torch.float32)
    model = extended(world.transformer, null_action=True)
    with torch.no_grad():
        expected = wan(inputs["latents"], inputs["timesteps"].repeat_interleave(6, 1), inputs["text"]).sample
        torch.testing.assert_close(model(**inputs), expected, atol=1e-4, rtol=0)
    assert learning(model) == {name for name in model.state_dict() if ".action_attn." in name}
    torch.testing.assert_close(world.codec.vae.state_dict(), tiny_vae().state_dict())


def test_a_wan_model_that_takes_image_channels_is_refused(tmp_path):
    write_wan(tmp_path)
    config = tmp_path / "transformer" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"in_channels": 36}))
    with pytest.raises(ValueError, match="not a text-to-video Wan model"):
        load_base(tmp_path, torch.float32)


def test_going_causal_shares_the_weights_and_ignores_the_past_at_first(released):
    causal = extended(released, causal_window=4, past_latents=2, null_action=True, outcomes=True)
    assert causal.blocks[0].ffn[0].weight.data_ptr() == released.blocks[0].ffn[0].weight.data_ptr()
    assert {name.split(".")[-2] for name in learning(causal)} == {
        *("past_embedding", "null_sticks", "null_buttons", "evidence", "logits")
    }
    # A lone frame has no others to attend to, so both kinds of attention agree on it.
    inputs = clip(frames=1, rows=1)
    held = {name: inputs[name].expand(-1, 16, -1) for name in ("sticks", "buttons")}
    output = causal(**inputs | held, past=torch.randn(2, 96, 1, 4, 6))
    torch.testing.assert_close(output, released(**inputs), atol=1e-4, rtol=0)


def test_a_frozen_backbone_keeps_its_precision(released):
    choose_trained(released.to(torch.bfloat16), "actions")
    for name, parameter in released.named_parameters():
        expected = (True, torch.float32) if ".action_attn." in name else (False, torch.bfloat16)
        assert (parameter.requires_grad, parameter.dtype) == expected


def test_lora_starts_as_the_base_reaches_every_adapter_and_merges_into_a_plain_model(released):
    pytest.importorskip("peft")
    inputs = clip()
    model = extended(released, null_action=True)
    choose_trained(model, "lora", lora_rank=2)
    output = model(**inputs)
    torch.testing.assert_close(output, released(**inputs), atol=1e-5, rtol=0)
    assert all(".lora_" in name or ".null_" in name for name in learning(model))

    output.square().mean().backward()
    ups = [parameter for name, parameter in model.named_parameters() if ".lora_B." in name]
    assert len(ups) == 2 * 14
    for up in ups:
        assert up.grad.any()
        up.data.normal_(std=0.1)
    plain = ScopeTransformer.from_config(model.config)
    plain.load_state_dict(merge_lora(model.state_dict()))
    with torch.no_grad():
        torch.testing.assert_close(plain(**inputs), model(**inputs), atol=1e-4, rtol=0)
        assert (plain(**inputs) - output).abs().max() > 0.01
