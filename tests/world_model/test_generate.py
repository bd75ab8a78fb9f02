import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from tests.tiny_release import GOLDEN, write_actions, write_picture, write_release
from world_model import World, load_world
from world_model.config import WorldConfig
from world_model.generate import GenerateSettings, _read_actions, generate
from world_model.media.overlay import ACTIVE
from world_model.model.codec import FrameCodec
from world_model.release.random import random_transformer
from world_model.rollout import reconfigured, roll_out
from world_model.runtime import cli
from world_model.stepping.sampling import NEGATIVE_PROMPT

av = pytest.importorskip("av")


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return write_release(tmp_path_factory.mktemp("generate") / "release")


@pytest.fixture(scope="module")
def streaming(tmp_path_factory):
    torch.manual_seed(0)
    size = {"dim": 32, "ffn_dim": 32, "num_heads": 2, "num_layers": 1, "latent_channels": 4, "text_dim": None}
    options = {"frames_per_latent": 1, "causal_window": 4, "past_latents": 1, "null_action": True, "grid": (2, 2)}
    transformer = random_transformer(torch.device("cpu"), torch.float32, **size, **options)
    folder = tmp_path_factory.mktemp("generate") / "streaming"
    World(WorldConfig(10, (32, 32), (1.0,)), transformer, FrameCodec(4, 8, 8)).save(folder)
    return folder


@pytest.fixture
def settings(tmp_path, streaming):
    return GenerateSettings(
        write_actions(tmp_path / "actions.parquet", np.eye(10)[[2, 2, 4]]),
        write_picture(tmp_path / "in" / "café.v2.png"),
        model_dir=str(streaming),
        output_dir=tmp_path / "out",
        max_frames=6,
        device="cpu",
    )


def read_video(path):
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        assert stream.codec_context.name == "h264"
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(stream)]), stream.average_rate


def test_the_official_command_line_makes_a_video_with_the_release(release, settings):
    paths = {"model_dir": release, "input_image": settings.input_image, "action_path": settings.action_path}
    flags = paths | {"prompt": "a [red] town", "output_dir": settings.output_dir, "height": 30, "width": 50}
    flags |= {"max_frames": 12, "num_inference_steps": 2, "seed": 3}
    cli.run(generate, GenerateSettings, [str(part) for name, value in flags.items() for part in (f"--{name}", value)])
    frames, fps = read_video(settings.output_dir / "café.v2.mp4")
    assert (frames.shape, fps) == ((9, 32, 64, 3), 20)


@pytest.fixture
def golden_world(release):
    cases = {
        name[7:]: value for name, value in load_file(GOLDEN / "tiny-cases.safetensors").items() if "sample." in name
    }
    world = reconfigured(load_world(release, dtype=torch.float32), (64, 96), steps=4)
    world.prompts = {"": cases["text"][0], NEGATIVE_PROMPT: cases["negative_text"][0]}
    return world, cases


def test_a_seed_gives_the_official_scripts_clip(golden_world, monkeypatch):
    world, cases = golden_world
    monkeypatch.setattr(world.codec, "encode", lambda frames: cases["first_latent"])
    actions = torch.cat([cases["sticks"], cases["buttons"]], -1)[0, :-1]
    (frames,) = roll_out(world, torch.zeros(1, 64, 96, 3, dtype=torch.uint8), actions, int(cases["seed"]))
    torch.testing.assert_close(frames, world.codec.decode(cases["output"])[:, 1:], atol=1, rtol=0)


def test_a_long_rollout_is_a_chain_of_equal_clips(golden_world):
    world, shares = reconfigured(golden_world[0], (32, 32), steps=1, clip_frames=17, text_guidance=1), []
    picture = torch.zeros(1, 32, 32, 3, dtype=torch.uint8)
    runs = roll_out(world, picture, torch.zeros(20, 10), on_progress=shares.append)
    assert [run.shape[1] for run in runs] == [12, 8]
    assert sum(shares) == pytest.approx(1)


def test_a_folder_gives_the_same_videos_in_any_batch_size(settings, tmp_path):
    write_picture(tmp_path / "in" / "second.JPG", seed=1)
    (tmp_path / "in" / "._second.JPG").write_bytes(b"macOS")
    settings = replace(settings, input_image=None, input_image_dir=tmp_path / "in", prompt="unused")
    singly, together = generate(settings), generate(replace(settings, batch_size=2, output_dir=tmp_path / "both"))
    assert [path.name for path in together] == ["café.v2.mp4", "second.mp4"]
    videos = np.array([[read_video(path)[0] for path in paths] for paths in (singly, together)], float)
    assert videos.shape == (2, 2, 6, 32, 32, 3)
    assert np.abs(videos[0] - videos[1]).mean() < 1 < np.abs(videos[0, 0] - videos[0, 1]).mean()


def test_the_overlay_shows_each_frames_row_and_a_short_file_repeats_its_last(settings):
    frames, _ = read_video(*generate(replace(settings, overlay=True)))
    lit = np.abs(frames[:, :, 55:80].astype(int) - ACTIVE).sum(-1) < 60
    assert (lit.sum((1, 2)) > 50).tolist() == [False, False, True, True, True, True]


def test_an_existing_video_is_kept_unless_overwriting_is_asked_for(settings):
    (video,) = generate(settings)
    with pytest.raises(FileExistsError, match="--overwrite"):
        generate(settings)
    assert generate(replace(settings, resume=True, max_frames=3)) == []
    assert len(read_video(video)[0]) == 6
    generate(replace(settings, overwrite=True, max_frames=3))
    assert len(read_video(video)[0]) == 3


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"input_image": None}, "either --input_image or"),
        ({"height": 10**6}, "height must be from 1 to 4,096"),
        ({"action_guidance": float("nan")}, "action-guidance must be from"),
        ({"height": 64}, "learned its positions at 32x32"),
        ({"clip_frames": 9}, "streams frame by frame"),
        ({"fp8": True}, "FP8 needs an NVIDIA GPU"),
    ],
)
def test_bad_settings_are_named(settings, change, cause):
    with pytest.raises(ValueError, match=cause):
        generate(replace(settings, **change))


def test_two_pictures_may_not_share_a_video(settings, tmp_path):
    write_picture(tmp_path / "in" / "Café.v2.jpg")
    with pytest.raises(ValueError, match=r"2 pictures would all become café\.v2\.mp4"):
        generate(replace(settings, input_image=None, input_image_dir=tmp_path / "in"))


def test_the_settings_import_no_torch():
    code = "import sys, world_model.generate; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=GOLDEN.parents[1]).returncode == 0


def test_a_log_on_its_own_clock_plays_at_the_worlds_rate(settings, tmp_path):
    rows = [f"{time},{int(time >= 200)},{3 * (time < 100)}" for time in range(4, 400, 8)]
    (log := tmp_path / "keys.csv").write_text("\n".join(["time_ms,W,mouse_dx", *rows]))
    actions = _read_actions(replace(settings, action_path=log))
    np.testing.assert_allclose(actions[:4, 1:3], [[0, 1], [0, 0], [-1, 0], [-1, 0]], atol=0.05)
