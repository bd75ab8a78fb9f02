"""PWM-Bench's `D_pair`: the cosine distance between the DINOv2 class tokens of time-aligned frames."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from world_model.runtime.errors import InputError, MissingExtraError

# DINOv2's own preprocessing. Doing it here needs no torchvision.
SHORT_SIDE, CROP = 256, 224
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BATCH = 64


class Dino:
    def __init__(self, source: str, device: torch.device) -> None:
        try:
            from transformers import Dinov2Model
        except ImportError as error:
            raise MissingExtraError("DINOv2 needs transformers: pip install 'scopefps[pretrained]'") from error
        try:
            model, report = Dinov2Model.from_pretrained(source, use_safetensors=True, output_loading_info=True)
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(f"Cannot load DINOv2 from {source}: {str(error).splitlines()[0]}") from error
        if report["missing_keys"]:
            raise InputError(f"{source} is not a DINOv2 model")
        self._model, self._device = model.to(device).eval(), device

    def embed(self, frames: np.ndarray) -> Tensor:
        """uint8 (..., H, W, 3) -> unit vectors (..., dim)."""
        flat = frames.reshape(-1, *frames.shape[-3:])
        mean, std = torch.tensor([MEAN, STD], device=self._device)
        tokens = []
        for start in range(0, len(flat), BATCH):
            crops = torch.from_numpy(np.stack([_crop(frame) for frame in flat[start : start + BATCH]]))
            pixels = (crops.to(self._device) / 255 - mean) / std
            tokens.append(self._model(pixels.permute(0, 3, 1, 2)).last_hidden_state[:, 0].float())
        return functional.normalize(torch.cat(tokens), dim=-1).unflatten(0, frames.shape[:-3])


def _crop(frame: np.ndarray) -> np.ndarray:
    height, width = (SHORT_SIDE * side // min(frame.shape[:2]) for side in frame.shape[:2])
    top, left = (height - CROP) // 2, (width - CROP) // 2
    resized = Image.fromarray(frame).resize((width, height), Image.Resampling.BICUBIC)
    return np.asarray(resized)[top : top + CROP, left : left + CROP]
