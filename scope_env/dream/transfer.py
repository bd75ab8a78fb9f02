"""Actions on their way to the device, and results on their way back."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from scope_env import spaces
from world_model.pad import BUTTONS, STICKS


class PadReader:
    """Turns either form of action, in NumPy or as tensors, into float32 (rows, 10) on the device.

    NaN is an error. Tensors on a GPU are never waited for: there a NaN acts as 0, and a later step raises the error.
    """

    def __init__(self, mode: spaces.ActionMode, rows: int, device: torch.device) -> None:
        self.mode, self.rows, self.device = mode, rows, device
        self.saw_nan = torch.zeros((), dtype=torch.bool, device=device)
        self.saw_nan_on_host = torch.zeros((), dtype=torch.bool, pin_memory=device.type == "cuda")

    def __call__(self, action: Any) -> Tensor:
        first = next(iter(action.values()), None) if isinstance(action, dict) else action
        if not isinstance(first, Tensor):
            return torch.from_numpy(spaces.as_pad(action, self.mode, (self.rows,))).to(self.device)
        pad = torch.cat(spaces.action_parts(action, self.mode, (self.rows,), self._as_tensor), 1)
        self.saw_nan |= pad.isnan().any()
        self.saw_nan_on_host.copy_(self.saw_nan, non_blocking=self.device.type == "cuda")
        if self.saw_nan_on_host:
            self.saw_nan_on_host.copy_(self.saw_nan.zero_())
            raise ValueError(spaces.NAN_ACTION + ("" if self.device.type == "cpu" else ", or a recent one did"))
        return torch.cat([pad[:, STICKS].nan_to_num().clamp(-1, 1), pad[:, BUTTONS] > 0], 1)

    def _as_tensor(self, part: Any) -> Tensor:
        return torch.as_tensor(part).detach().to(self.device, torch.float32)


def to_numpy(*tensors: Tensor) -> list[np.ndarray]:
    """Waits once for all of the copies."""
    device = tensors[0].device
    copies = [tensor.to("cpu", non_blocking=device.type == "cuda") for tensor in tensors]
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
    return [copy.numpy() for copy in copies]
