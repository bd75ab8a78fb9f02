"""PWM-Bench's `D_pair`: the cosine distance between the DINOv2 class tokens of time-aligned frames."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

# DINOv2's own preprocessing. Doing it here keeps it on the device, and needs no torchvision.
SHORT_SIDE, CROP = 256, 224
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BATCH = 64


class Dino:
    def __init__(self, source: str, device: torch.device) -> None:
        try:
            from transformers import Dinov2Model
        except ImportError as error:
            raise ImportError("DINOv2 needs transformers: pip install 'scopefps[pretrained]'") from error
        try:
            model, report = Dinov2Model.from_pretrained(source, use_safetensors=True, output_loading_info=True)
        except (OSError, ValueError, RuntimeError) as error:
            raise ValueError(f"Cannot load DINOv2 from {source}: {str(error).splitlines()[0]}") from error
        if report["missing_keys"]:
            raise ValueError(f"{source} is not a DINOv2 model")
        self._model, self._device = model.to(device).eval(), device

    def embed(self, frames: np.ndarray) -> Tensor:
        """uint8 (..., H, W, 3) -> unit vectors (..., dim)."""
        batches = torch.from_numpy(np.ascontiguousarray(frames)).flatten(0, -4).split(BATCH)
        tokens = [self._model(self._pixels(batch)).last_hidden_state[:, 0].float() for batch in batches]
        return functional.normalize(torch.cat(tokens), dim=-1).unflatten(0, frames.shape[:-3])

    def _pixels(self, frames: Tensor) -> Tensor:
        pixels = frames.to(self._device).permute(0, 3, 1, 2) / 255
        height, width = (SHORT_SIDE * side // min(pixels.shape[2:]) for side in pixels.shape[2:])
        pixels = functional.interpolate(pixels, (height, width), mode="bicubic", antialias=True).clamp(0, 1)
        top, left = (height - CROP) // 2, (width - CROP) // 2
        mean, std = torch.tensor([MEAN, STD], device=self._device)[..., None, None]
        return (pixels[..., top : top + CROP, left : left + CROP] - mean) / std
