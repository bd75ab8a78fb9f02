"""Measures of pictures and masks. Frames are uint8 RGB, (..., H, W, 3); masks are bool, (..., H, W)."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

# The variance of rounding to whole levels. Without it, one identical frame would make a mean PSNR infinite.
LEAST_ERROR = 1 / 12
SSIM_WINDOW, SSIM_SIGMA = 11, 1.5


def squared_error(first: Tensor, second: Tensor) -> Tensor:
    """(n, H, W, 3) twice -> (n,), in levels squared."""
    return (first.float() - second.float()).square().mean((1, 2, 3))


def psnr(errors: np.ndarray) -> np.ndarray:
    return 10 * np.log10(255**2 / np.maximum(errors, LEAST_ERROR))


def ssim(first: Tensor, second: Tensor) -> Tensor:
    """Structural similarity with a Gaussian window, averaged over the colours: (n, H, W, 3) twice -> (n,)."""
    # Centred, since the variances below are differences of large numbers.
    x, y = (frames.permute(0, 3, 1, 2).float() - 128 for frames in (first, second))
    size = min(SSIM_WINDOW, *x.shape[2:])
    bell = torch.exp(-((torch.arange(size, device=x.device) - (size - 1) / 2) ** 2) / (2 * SSIM_SIGMA**2))
    moments = torch.cat([x, y, x * x, y * y, x * y], 1)
    for shape in ((size, 1), (1, size)):
        weights = (bell / bell.sum()).view(1, 1, *shape).repeat(moments.shape[1], 1, 1, 1)
        moments = functional.conv2d(moments, weights, groups=moments.shape[1])
    mean_x, mean_y, xx, yy, xy = moments.chunk(5, 1)
    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    structure = (2 * (xy - mean_x * mean_y) + c2) / (xx - mean_x**2 + yy - mean_y**2 + c2)
    mean_x, mean_y = mean_x + 128, mean_y + 128
    return ((2 * mean_x * mean_y + c1) / (mean_x**2 + mean_y**2 + c1) * structure).mean((1, 2, 3))


def overlap(first: np.ndarray, second: np.ndarray) -> float | None:
    """Intersection over union, pooled over all the masks, so that empty frames count for nothing."""
    return ratio((first & second).sum(), (first | second).sum())


def object_count(masks: np.ndarray) -> float:
    """The mean number of connected shapes in a mask."""
    flat = masks.reshape(-1, *masks.shape[-2:]).astype(np.uint8)
    return float(np.mean([cv2.connectedComponents(mask)[0] - 1 for mask in flat]))


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
