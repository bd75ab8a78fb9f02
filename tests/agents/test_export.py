import json
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
import torch

from agents.export import ExportSettings, export
from agents.policy import PolicyPlayer
from agents.policy.files import load_policy, save_policy
from world_model.data.reading import Habitat, Reading
from world_model.media.framing import Framing
from world_model.runtime.hub import BUNDLED


def test_onnx_runtime_plays_as_pytorch_does(tmp_path, monkeypatch):
    for module in ("agents.policy.network", "world_model.runtime.devices"):
        monkeypatch.setattr(f"{module}.compute_dtype", lambda device: torch.float32)
    policy, _ = load_policy(BUNDLED / "clone.safetensors")
    policy.habitat = Habitat(Reading(Framing((0.1, 0, 0.8, 0.9), ((0.5, 0.5, 0.2, 0.2),))), (96, 128), 10)
    policy.temperature = 0.7
    save_policy(policy, tmp_path / "policy.safetensors", {})
    export(settings := ExportSettings(tmp_path, tmp_path / "policy.onnx", (270, 480)))
    session, player, rng = onnxruntime.InferenceSession(settings.out), PolicyPlayer(tmp_path), np.random.default_rng(0)
    state, actions = np.zeros(session.get_inputs()[1].shape, np.float32), []
    for _ in range(12):
        frame = cv2.resize(rng.integers(160, size=(9, 16, 3), dtype=np.uint8), (480, 270))
        noise = torch.rand(10, 11, generator=torch.Generator().set_state(player.generator.get_state())).numpy()
        action, state = session.run(None, {"frame": frame, "state": state, "noise": noise})
        np.testing.assert_array_equal(action, player(frame))
        assert np.abs(state[31:] - player.previous.flatten().numpy()).max() <= 1
        actions.append(tuple(action))
    assert len(set(actions)) > 6 and json.loads(session.get_modelmeta().custom_metadata_map["habitat"])["fps"] == 10
    assert str(Path(__file__).parents[2]).encode() not in settings.out.read_bytes()
    with pytest.raises(FileExistsError):
        export(settings)
