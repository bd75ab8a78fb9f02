import json
import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.tiny_release import GOLDEN, tiny_vae, write_release
from world_model import ScopeTransformer, load_world
from world_model.model import shards
from world_model.release.vae import LATENTS_MEAN, LATENTS_STD, wan22_codec

CASES = load_file(GOLDEN / "tiny-cases.safetensors")
SECOND_SHARD = "model-00002-of-00003.safetensors"
# The published checkpoint's names and shapes, with {} for each of its 30 blocks.
TEMPLATES = json.loads((Path(__file__).parent / "release-shapes.json").read_text())
RELEASE_SHAPES = {name.format(i): tuple(shape) for name, shape in TEMPLATES.items() for i in range(30)}


@pytest.fixture
def release(tmp_path):
    return write_release(tmp_path / "SCOPE é", with_text=False)


def test_from_release_reproduces_the_official_output():
    model = ScopeTransformer.from_release(GOLDEN / "tiny")
    timesteps = CASES["denoise.timestep"] * (torch.arange(7) > 0)[None]
    conditions = {name: CASES[f"denoise.{name}"] for name in ("text", "sticks", "buttons")}
    output = model(CASES["denoise.latents"], timesteps, **conditions)
    torch.testing.assert_close(output, CASES["denoise.output"], atol=1e-4, rtol=0)


@pytest.mark.parametrize("config", [None, "not json", "[]", '{"dim": 5}', (GOLDEN / "tiny/config.json").read_text()])
def test_the_published_shapes_get_the_fixed_configuration_whatever_config_json_says(tmp_path, config):
    if config is not None:
        (tmp_path / "config.json").write_text(config)
    model = shards._empty_model(ScopeTransformer, tmp_path, RELEASE_SHAPES)
    assert {name: tuple(weight.shape) for name, weight in model.state_dict().items()} == RELEASE_SHAPES
    assert (len(RELEASE_SHAPES), model.num_parameters()) == (1575, 7_839_099_072)


def test_the_full_vae_has_the_published_number_of_tensors():
    with torch.device("meta"):
        assert len(wan22_codec().state_dict()) == 196


def test_a_single_file_serves_in_place_of_shards(release):
    weights = {name: weight.clone() for name, weight in ScopeTransformer.from_release(release).state_dict().items()}
    for shard in release.glob("model*"):
        shard.unlink()
    save_file(weights, release / "SCOPE.safetensors")
    torch.testing.assert_close(ScopeTransformer.from_release(release).state_dict(), weights)


@pytest.mark.parametrize("name", [SECOND_SHARD, "Wan2.2_VAE.pth"])
def test_a_missing_or_cut_file_is_named(release, name):
    (release / name).write_bytes((release / name).read_bytes()[:50_000])
    with pytest.raises(ValueError, match=f"{name} is damaged"):
        load_world(release)
    (release / name).unlink()
    with pytest.raises(FileNotFoundError, match=f"{name} is missing"):
        load_world(release)


@pytest.mark.parametrize("fault", [r"has shape \(3,\), expected", "is missing", "is unexpected"])
def test_a_wrong_tensor_is_named(release, fault):
    weights = {name: weight.clone() for name, weight in load_file(release / SECOND_SHARD).items()}
    name = "stray" if "unexpected" in fault else min(weights)
    weights[name] = torch.zeros(3)
    if "missing" in fault:
        del weights[name]
    save_file(weights, release / SECOND_SHARD)
    with pytest.raises(ValueError, match=f"{name} {fault}"):
        load_world(release)


def test_code_in_a_pth_file_is_not_run(release):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(release / "ran"),)

    torch.save({"model_state": MakesAFolder()}, release / "Wan2.2_VAE.pth")
    with pytest.raises(ValueError, match="something other than weights"):
        load_world(release)
    assert not (release / "ran").exists()


@pytest.mark.parametrize("wrapped", [False, True])
def test_the_codec_is_the_vae_with_the_releases_normalisation(release, wrapped):
    if wrapped:
        torch.save({"model_state": torch.load(release / "Wan2.2_VAE.pth")}, release / "Wan2.2_VAE.pth")
    codec = load_world(release, dtype=torch.float32).codec
    frames = torch.randint(256, (2, 5, 32, 48, 3), dtype=torch.uint8)
    mean, std = torch.tensor([LATENTS_MEAN, LATENTS_STD]).view(2, 48, 1, 1, 1)
    with torch.no_grad():
        posterior = tiny_vae().encode(2 * frames.permute(0, 4, 1, 2, 3).float() / 255 - 1).latent_dist.mean
        levels = 127.5 * (tiny_vae().decode(posterior).sample + 1)
    latents = codec.encode(frames)
    torch.testing.assert_close(latents, (posterior - mean) / std, atol=1e-4, rtol=0)
    torch.testing.assert_close(codec.decode(latents), levels.permute(0, 2, 3, 4, 1).byte(), atol=1, rtol=0)


def test_the_release_can_be_saved_as_a_world(release, tmp_path):
    world = load_world(release, dtype=torch.float32)
    world.save(tmp_path / "world")
    reloaded = load_world(tmp_path / "world", dtype=torch.float32)
    assert reloaded.config == world.config
    frames = torch.randint(256, (1, 5, 32, 32, 3), dtype=torch.uint8)
    torch.testing.assert_close(reloaded.codec.encode(frames), world.codec.encode(frames))
