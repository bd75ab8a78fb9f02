"""Every Python example of the manual runs as written, but for its number of steps and on stand-ins for its files."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from agents.policy.files import save_policy
from agents.policy.network import blank_policy
from tests.tiny_release import write_picture, write_release
from world_model.media.animation import write_video
from world_model.release.folder import official_config

ROOT = Path(__file__).parents[1]
EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{number}")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
]
SMALLER = {
    "dream=False": "dream=False, max_episode_steps=2",
    "10_000": "64",
    '"cuda"': '"cpu"',
    "size=(256, 448), steps=10": "size=(32, 64), steps=1",
}
# By the name that an example leaves its result under.
RESULTS = {
    "velocity": lambda names: names["velocity"].shape == names["latents"].shape,
    "model": lambda names: names["model"].num_timesteps >= 64,
    "result": lambda names: names["result"]["steps"] >= 64,
    "inputs": lambda names: names["inputs"] and names["seconds"] > 0,
    "clip": lambda names: len(names["clip"]) == len(names["clip"].actions) > 0,
    "scores": lambda names: len(names["scores"]) == 1,
    "brighter": lambda names: names["brighter"](torch.zeros(1, 2, 2, 3), None, torch.full((1, 2, 2, 3), 255)) == 1,
    "frame": lambda names: np.asarray(names["frame"]).shape[-1] == 3 and np.asarray(names["frame"]).any(),
    "frames": lambda names: np.asarray(names["frames"]).shape[-3:] == (64, 64, 3),
    "envs": lambda names: len(names["envs"].reset()[0]) == names["envs"].num_envs,
}


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    write_release(folder / "SCOPE")
    write_picture(folder / "street.png")
    save_policy(blank_policy(seed=0), folder / "runs/mine/policy.safetensors", {})
    write_video(folder / "my_footage/take.mp4", [np.zeros((32, 32, 3), np.uint8)] * 30, 10)
    (folder / "my_footage/take.csv").write_text("W,mouse_dx\n" + "1,3\n" * 30)
    return folder


@pytest.mark.parametrize("code", EXAMPLES)
def test_an_example_runs(code, stand_ins, monkeypatch):
    monkeypatch.chdir(stand_ins)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    for module in ("agents.games", "agents.scoring.dream"):
        monkeypatch.setattr(f"{module}.EPISODE_STEPS", 4)
    monkeypatch.setattr(
        "world_model.release.folder.official_config",
        lambda encoder: replace(official_config(encoder), frame_size=(32, 64), sigmas=(1.0,)),
    )
    for written, small in SMALLER.items():
        code = code.replace(written, small)
    names = {}
    exec(code, names)
    assert next(holds for name, holds in RESULTS.items() if name in names)(names)
