"""A `PolicyPlayer` as one ONNX graph: framing, resizing, memory, the network and the draw of an action."""

import json
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from agents.policy.network import FrameEncoder, PadPolicy
from agents.view import AT_REST, REMEMBERED, VIEW_SIZE
from world_model.media.framing import Fit, Size
from world_model.pad import CONTROLS
from world_model.runtime.errors import InputError, MissingExtraError
from world_model.runtime.files import atomic

# The state is a flag that an episode has begun, the remembered actions, and the previous frame.
STATE_PARTS = [1, REMEMBERED * len(CONTROLS), VIEW_SIZE[0] * VIEW_SIZE[1] * 3]


class PlayerGraph(nn.Module):
    """Averaging over areas is linear along each side, so each resize is two matrices. ONNX has no such operator."""

    def __init__(self, policy: PadPolicy, source: Size) -> None:
        super().__init__()
        self.policy, size = policy, policy.habitat.frame_size
        fit = Fit(policy.habitat.reading.framing, size) if source != size else Fit()
        scaled = fit.scaled(source)
        places = replace(fit, framing=replace(fit.framing, blank=())).finish(
            np.indices(scaled).transpose(1, 2, 0), source
        )
        kept = places[:, 0, 0], places[0, :, 1]
        self.to_frame = [_constant(_averaging(source[side], scaled[side])[kept[side]]) for side in (0, 1)]
        self.to_view = [
            _constant(F.adaptive_avg_pool1d(torch.eye(size[side]), VIEW_SIZE[side]).T.numpy()) for side in (0, 1)
        ]
        self.unblanked = _constant(fit.finish(np.ones(scaled), source))

    def forward(self, frame: Tensor, state: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        planes = _resized(frame.permute(2, 0, 1).float(), self.to_frame) * self.unblanked
        current = _resized(planes, self.to_view).permute(1, 2, 0)
        begun, actions, earlier = state.split(STATE_PARTS)
        previous = torch.where(begun > 0, earlier.view_as(current), current)
        encoder = self.policy.features_extractor
        assert isinstance(encoder, FrameEncoder)
        as_stored = (actions * AT_REST + 0.5).floor() / AT_REST
        features = encoder.features(torch.cat([previous, current], 2)[None], as_stored[None])
        action = self.policy.playing_distribution(features).draw(noise[None])[0]
        return action, torch.cat([torch.ones_like(begun), actions[len(CONTROLS) :], action, current.flatten()])


def write_onnx(policy: PadPolicy, source: Size, path: Path) -> None:
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise MissingExtraError("Exporting needs onnx and onnxscript: install the extra, pip install 'scopefps[onnx]'")
    if policy.gaussian:
        raise InputError(
            "This policy has the Gaussian sticks of ScopeFPS 0.1.0, which are not exported: train a new one"
        )
    example = (
        torch.zeros(*source, 3, dtype=torch.uint8),
        torch.zeros(sum(STATE_PARTS)),
        torch.rand(policy.allowed.shape, generator=torch.Generator()),
    )
    names = {"input_names": ["frame", "state", "noise"], "output_names": ["action", "next_state"]}
    program = torch.onnx.export(PlayerGraph(policy, source).eval(), example, dynamo=True, verbose=False, **names)  # type: ignore[arg-type]
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # The exporter notes each line of source, with this machine's paths.
    program.model.metadata_props["habitat"] = json.dumps(asdict(policy.habitat))
    with atomic(path) as partial:
        program.save(partial, external_data=False)


def _averaging(pixels: int, wanted: int) -> np.ndarray:
    """(wanted, pixels): what OpenCV's area resize does along one side."""
    return cv2.resize(np.eye(pixels, dtype=np.float32), (pixels, wanted), interpolation=cv2.INTER_AREA)


def _constant(array: np.ndarray) -> Tensor:
    return torch.tensor(array, dtype=torch.float32)


def _resized(planes: Tensor, matrices: list[Tensor]) -> Tensor:
    return (matrices[0] @ planes @ matrices[1].T).round()
