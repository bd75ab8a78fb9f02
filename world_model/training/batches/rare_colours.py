"""Object masks for footage that has none. What matters in a game is drawn to stand out, so its colours are rare."""

import torch
import torch.nn.functional as F
from torch import Tensor

LEVELS = 16  # of brightness, redness and blueness
ROWS, COLUMNS = 64, 16  # of the cells in which colours are counted
# Colours near an object's fill less than these shares of its row of the screen, of its cell, and of its own frame.
# The second leaves out a HUD and a gun, and the third a flash that tints the whole picture.
OF_THE_ROW, OF_THE_CELL, OF_THE_FRAME = 0.012, 0.03, 0.06
PIXELS_AT_ONCE = 2**22


def rare_colours(frames: Tensor) -> Tensor:
    """uint8 (n, H, W, 3) -> bool (n, H, W)."""
    _, height, width, _ = frames.shape
    parts = frames.split(max(1, PIXELS_AT_ONCE // (height * width)))
    rows, columns = (
        torch.arange(n, device=frames.device) * cells // n for n, cells in ((height, ROWS), (width, COLUMNS))
    )
    offsets = LEVELS**3 * (rows[:, None] * COLUMNS + columns)
    seen = sum((offsets + _colours(part)).flatten().bincount(minlength=ROWS * COLUMNS * LEVELS**3) for part in parts)
    by_cell = _shares_nearby(torch.as_tensor(seen).view(ROWS * COLUMNS, -1)).view(ROWS, COLUMNS, -1)
    is_rare = ((by_cell < OF_THE_CELL) & (by_cell.mean(1, keepdim=True) < OF_THE_ROW)).flatten()
    return torch.cat([is_rare[offsets + (own := _colours(part))] & _is_scarce(own) for part in parts])


def _colours(frames: Tensor) -> Tensor:
    """Hue is cut finer than brightness, which distance and shadows change."""
    red, green, blue = frames.short().unbind(-1)
    redness, blueness = (((hue - green + 4) // 8 + LEVELS // 2).clamp(0, LEVELS - 1) for hue in (red, blue))
    return (((red + green + blue) // 48 * LEVELS + redness) * LEVELS + blueness).long()


def _shares_nearby(counts: Tensor) -> Tensor:
    """(n, colours): the share of each colour together with its neighbours, so that noise makes no colour rare."""
    shares = (counts / counts.sum(1, keepdim=True).clamp(min=1)).view(-1, LEVELS, LEVELS, LEVELS)
    return F.avg_pool3d(shares, 3, 1, 1, divisor_override=1).flatten(1)


def _is_scarce(colours: Tensor) -> Tensor:
    flat = colours.flatten(1)
    counts = flat.new_zeros(len(flat), LEVELS**3).scatter_add_(1, flat, torch.ones_like(flat))
    return (_shares_nearby(counts) < OF_THE_FRAME).gather(1, flat).view_as(colours)
