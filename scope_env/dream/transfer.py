"""Actions on their way to the device, and results on their way back."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from scope_env import spaces
from world_model.pad import BUTTONS, STICKS
from world_model.runtime.devices import LateFault


class PadReader:
    """Turns any form of action, in NumPy or as tensors, into float32 (rows, 10) on the device.

    NaN is an error. Tensors on a GPU are never waited for: there a NaN acts as 0, and a later step raises the error.
    """

    def __init__(self, mode: spaces.ActionMode, rows: int, device: torch.device) -> None:
        self.mode, self.rows, self.device = mode, rows, device
        self.fault = LateFault(device)
        self.discrete_pads = torch.from_numpy(spaces.DISCRETE_PADS).to(device)

    def __call__(self, action: Any) -> Tensor:
        first = next(iter(action.values()), None) if isinstance(action, dict) else action
        if not isinstance(first, Tensor):
            return torch.from_numpy(spaces.as_pad(action, self.mode, (self.rows,))).to(self.device)
        pad = torch.cat(spaces.action_parts(action, self.mode, (self.rows,), self._as_tensor), -1)
        if self.mode == "discrete":
            number = pad.nan_to_num().clamp(0, len(self.discrete_pads) - 1).long()
            self.fault.check((number != pad).any(), spaces.BAD_DISCRETE_ACTION)
            return self.discrete_pads[number]
        self.fault.check(pad.isnan().any(), spaces.NAN_ACTION)
        return torch.cat([pad[:, STICKS].nan_to_num().clamp(-1, 1), pad[:, BUTTONS] > spaces.PRESSED_ABOVE], 1)

    def _as_tensor(self, part: Any) -> Tensor:
        return torch.as_tensor(part).detach().to(self.device, torch.float32)


def to_numpy(*tensors: Tensor) -> list[np.ndarray]:
    """Waits once for all of the copies."""
    device = tensors[0].device
    copies = [tensor.to("cpu", non_blocking=device.type == "cuda") for tensor in tensors]
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
    return [copy.numpy() for copy in copies]
