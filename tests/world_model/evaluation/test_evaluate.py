"""A toy game simple enough to be its own world, so that every figure has a known right answer."""

import json
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from world_model.config import WorldConfig
from world_model.data import Clip, StoreWriter, read_clips
from world_model.evaluation.dreamer import Dreamer
from world_model.evaluation.reel import load_reel
from world_model.evaluation.run import evaluate
from world_model.evaluation.settings import EvaluateSettings
from world_model.evaluation.verdict import judge
from world_model.pad import CONTROLS, FIRE, JUMP, RX, RY
from world_model.stepping.interface import Start, Transition

SIDE, SPEED, LENGTH = 32, 2, 40
LAMPS = {FIRE: np.s_[0, :8], JUMP: np.s_[0, 8:16]}


def advance(frame, action):
    """The camera stick scrolls the scenery, and two buttons light lamps in the top row."""
    scenery = np.roll(frame[1:], (-round(SPEED * action[RY]), -round(SPEED * action[RX])), (0, 1))
    following = np.concatenate([np.zeros_like(frame[:1]), scenery])
    for button, lamp in LAMPS.items():
        following[lamp] = 200 * action[button]
    return following


def record(path, seed, split):
    rng = np.random.default_rng(seed)
    frame = cv2.resize(rng.integers(0, 200, (8, 8, 3), np.uint8), (SIDE, SIDE))
    frame[0], frame[10:14, 10:14] = 0, 255
    actions = np.zeros((LENGTH, 10), np.float32)
    actions[:, [RX, RY]] = rng.choice([-1, 0.5, 1], (LENGTH, 2))
    actions[:, [FIRE, JUMP]] = rng.random((LENGTH, 2)) < 0.3
    actions[:, -1] = np.arange(LENGTH) == LENGTH - 1
    frames = [frame]
    for action in actions[:-1]:
        frames.append(advance(frames[-1], action))
    frames = np.array(frames)
    labels = {"rewards": actions[:, FIRE], "terminated": True, "masks": frames[..., 0] == 255}
    StoreWriter(path).add(Clip(frames, actions, 8, f"{seed}", f"scene {seed % 2}", split, **labels))


class ToyWorld:
    """Its own codec and stepper too. Latents are the frames themselves; `rewire` changes the pad on its way in."""

    device, capturable, object_channels = torch.device("cpu"), True, 1
    config = WorldConfig(8, (SIDE, SIDE), (1,), reward_range=(0, 1), has_endings=True)
    transformer = SimpleNamespace(config=SimpleNamespace(frames_per_latent=1, past_latents=1, scenes=()))

    def __init__(self, rewire=lambda pad: pad, frames_per_step=1):
        self.codec, self.rewire, self.frames_per_step = self, rewire, frames_per_step
        self.encode = self.decode = lambda frames: frames

    def objects(self, latents):
        return latents[..., 0] - 254.5

    def scene_numbers(self, names):
        return torch.zeros(len(names), dtype=torch.int64)

    def stepper(self, *_):
        return self

    def start_from(self, frames, actions, scene):
        return Start(frames[:, -1], frames, actions, scene)

    def reset(self, rows, start, keys):
        self.frames = start.frames.numpy()

    def step(self, actions):
        actions, frames = self.rewire(actions), []
        for pads in actions.unbind(1):
            self.frames = np.stack([advance(*row) for row in zip(self.frames, pads.numpy(), strict=True)])
            frames.append(self.frames)
        frames = torch.from_numpy(np.stack(frames, 1))
        return Transition(frames, frames, actions[..., FIRE].sum(1), actions[..., -1].amax(1))


@pytest.fixture
def settings(tmp_path):
    for seed in range(7):
        record(tmp_path / "store", seed, "val" if seed else "train")
    sizes = {"dreams": 10, "horizon": 5, "control_dreams": 3, "persistence": 30, "endurance": 40, "batch_size": 7}
    return EvaluateSettings(str(tmp_path / "store"), out=tmp_path / "report", dino=None, **sizes)


@pytest.mark.parametrize("frames_per_step", [1, 3])
def test_a_perfect_world_gets_full_marks(settings, frames_per_step):
    report = evaluate(settings, ToyWorld(frames_per_step=frames_per_step))
    assert report["data"] == {"clips": 6, "frames": 6 * LENGTH, "dreams": 10, "horizon": 5}
    curves = report["by_horizon"]
    for steps in ("1", "2", "4", "5"):
        assert curves["psnr"]["dream"][steps] > 58 > 25 > curves["psnr"]["copy"][steps]
        assert curves["ssim"]["dream"][steps] == pytest.approx(1)
        assert curves["iou"]["dream"][steps] == 1 > curves["iou"]["copy"][steps]
    flow = report["motion"]["flow_score"]
    assert (flow["dream"], flow["copy"]) == (flow["real"], 0)
    assert flow["real"] == pytest.approx(2.4, rel=0.2)
    assert report["motion"]["dynamic_degree"] == {"dream": 1, "real": 1, "copy": 0}
    for outcome in ("reward", "death"):
        assert set(report[outcome]["dream"].values()) == {1}
        assert report[outcome]["copy"]["average_precision"] < 0.9
    assert report["reward"]["replayed_over_real"] == report["persistence"]["object_count"]["dream_over_real"] == 1
    controls = report["controls"]
    assert [name for name in CONTROLS if controls[name]["agrees"]] == ["RX", "RY", "RT", "A"]
    assert controls["LX"]["agrees"] is None
    assert (controls["RX"]["dream"], controls["RX"]["real"]) == pytest.approx((-SPEED, -SPEED), rel=0.2)
    assert controls["RX"]["right_way"] == controls["RT"]["locality"] == 1
    assert report["endurance"]["statistics"]["idle"]["object_count"] >= 1
    assert report == json.loads((settings.out / "report.json").read_text())
    for name in ("rollouts.png", "rollouts.gif", "controls.png", "endurance.png"):
        assert f"({name})" in (settings.out / "report.md").read_text()
        assert np.asarray(Image.open(settings.out / name)).any()


def test_a_miswired_world_is_found_out(settings):
    def rewire(pad):
        wrong = pad.clone()
        wrong[..., RX], wrong[..., RY] = -pad[..., RX], 0
        wrong[..., [FIRE, JUMP]] = pad[..., [JUMP, FIRE]]
        return wrong

    report = evaluate(settings, ToyWorld(rewire))
    assert [report["controls"][name]["agrees"] for name in ("RX", "RY", "RT", "A")] == [False] * 4
    assert report["controls"]["RX"]["right_way"] == 0
    assert report["reward"]["dream"]["precision"] < 0.5


def test_a_frozen_world_equals_the_baseline(settings):
    curves = evaluate(replace(settings, control_dreams=0), ToyWorld(torch.zeros_like))["by_horizon"]
    assert curves["iou"]["dream"] == curves["iou"]["copy"]
    assert curves["psnr"]["dream"] == pytest.approx(curves["psnr"]["copy"], abs=1)


def test_dino_distance_by_horizon(settings, tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 56, "image_size": 224}
    torch.manual_seed(0)
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(tmp_path / "dino")
    dino = evaluate(replace(settings, dino=str(tmp_path / "dino"), dino_dreams=2), ToyWorld())["dino"]
    assert dino["dreams"] == 2
    assert dino["d_pair"]["dream"] == pytest.approx(0, abs=1e-6)
    assert min(dino["by_horizon"]["copy"].values()) > 1e-5
    with pytest.raises(ValueError, match="Cannot load DINOv2"):
        evaluate(replace(settings, dino=str(tmp_path / "store"), out=tmp_path / "other"), ToyWorld())
    assert not (tmp_path / "other").exists()


def test_scenes_are_chosen_and_short_clips_are_owned_up_to(settings):
    report = evaluate(replace(settings, scenes=("scene 1",), horizon=99, persistence=99, from_start=True), ToyWorld())
    assert report["data"] == {"clips": 3, "frames": 3 * LENGTH, "dreams": 3, "horizon": LENGTH - 1}
    assert list(report["next_frame_by_scene"]) == ["scene 1"]
    assert list(report["not_measured"]) == ["Frames past 39", "Objects after 99 frames"]
    with pytest.raises(FileExistsError):
        evaluate(settings, ToyWorld())


def test_mistakes_are_named(settings):
    with pytest.raises(ValueError, match=r"No clip .* split test"):
        evaluate(replace(settings, split="test"), ToyWorld())
    with pytest.raises(ValueError, match="horizon must be from 1"):
        replace(settings, horizon=10**9)


class SightedToyWorld(ToyWorld):
    """It pays for firing while the white square is on the left, or with `reads_trigger`, for firing at all."""

    def __init__(self, reads_trigger=False, blur=1):
        super().__init__()
        self.reads_trigger, self.blur = reads_trigger, blur

    def step(self, actions):
        in_sights = torch.from_numpy(is_in_sights(self.frames) | self.reads_trigger)
        step = super().step(actions)
        frames = np.stack([cv2.blur(frame, (self.blur,) * 2) for frame in self.frames])
        return step._replace(frames=torch.from_numpy(frames)[:, None], reward=step.reward * in_sights)


def is_in_sights(frames):
    return (frames[:, :, :8] == 255).any((1, 2, 3))


def test_the_verdict_is_fooled_by_neither_blur_nor_a_head_that_reads_the_trigger(settings, tmp_path):
    for seed in range(7, 30):
        record(tmp_path / "store", seed, "val")
    for clip in read_clips(tmp_path / "store"):
        StoreWriter(tmp_path / "aimed").add(replace(clip, rewards=clip.rewards * is_in_sights(clip.frames)))

    def verdict(world, source="aimed"):
        reel = load_reel(str(tmp_path / source), "eval", (), world.config, 0)
        return judge(Dreamer(world, reel, replace(settings, batch_size=64)), share=0.3)

    assert verdict(SightedToyWorld())["verdict"] == "good"
    for world, reason in (
        (SightedToyWorld(reads_trigger=True), "Fails: rewards"),
        (SightedToyWorld(blur=15), "Fails: after 16 steps"),
    ):
        found = verdict(world)
        assert found["verdict"] == "poor" and any(line.startswith(reason) for line in found["reasons"])
    record(tmp_path / "little", 0, "val")
    assert verdict(SightedToyWorld(), source="little")["verdict"] == "unknown"


def test_no_more_frames_are_taken_than_promised(settings, monkeypatch):
    monkeypatch.setattr("world_model.evaluation.reel.MAX_FRAMES", 50)
    assert len(load_reel(settings.data, None, (), ToyWorld.config, 0)) == 50
