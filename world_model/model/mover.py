"""The two ends of a transformer that moves the last frame and paints only what is new.

Half an hour of footage is too little to learn to draw a game. It is enough to learn how the picture moves, and a moved
picture keeps its walls and its enemies whether or not the model has seen their like.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from world_model.model.action_module import zeroed

FINE = 4  # pixels to a side of the finest cell that is convolved
OVERLAY_GAIN = 10  # Each pixel of the overlay has a single weight, which must travel far in a short run.
DECISIVENESS, FAINTEST_PAINT = 4, 0.35


class Glance(NamedTuple):
    """What drawing needs of looking. Rows are frames."""

    frame: Tensor  # float32 (n, 3, H, W): the last one
    turn: Tensor  # float32 (n, 2, H / 4, W / 4): the flow that the sticks alone explain
    fine: Tensor
    coarse: Tensor


class Drawing(NamedTuple):
    frames: Tensor  # (n, 3, H, W)
    repainted: Tensor  # (n, 1, H, W): the share of each pixel that is paint
    turn: Tensor
    flow: Tensor  # like `turn`, and added to it


class Steered(nn.Module):
    """A residual convolution that the pad scales and shifts."""

    def __init__(self, width: int, dim: int) -> None:
        super().__init__()
        self.spread, self.mix = nn.Conv2d(width, width, 3, padding=1), nn.Conv2d(width, width, 1)
        self.steer = zeroed(nn.Linear(dim, 2 * width))

    def forward(self, x: Tensor, pad: Tensor) -> Tensor:
        scale, shift = self.steer(pad)[:, :, None, None].chunk(2, 1)
        return x + self.mix(F.relu(self.spread(x) * (1 + scale) + shift))


class Mover(nn.Module):
    def __init__(self, width: int, dim: int, grid: tuple[int, int], stick_rows: int) -> None:
        super().__init__()
        rows, columns = (4 * side for side in grid)
        self.camera = zeroed(nn.Linear(4 * stick_rows + 4, 10, bias=False))
        # Where the picture stays put, as a HUD and a gun do. Flat, like the places, so that Muon leaves them to Adam.
        self.overlay = nn.Parameter(torch.full((1, 1, FINE * rows, FINE * columns), -2 / OVERLAY_GAIN))
        self.places = nn.Parameter(0.1 * torch.randn(1, rows, columns, width))
        self.stem = nn.Linear(6 * FINE**2, width)
        self.halve, self.to_tokens = nn.Conv2d(width, 2 * width, 2, 2), nn.Conv2d(2 * width, dim, 2, 2)
        self.from_tokens, self.double_up = nn.Linear(dim, 8 * width), nn.Conv2d(2 * width, 4 * width, 1)
        self.steered = nn.ModuleList(Steered(channels, dim) for channels in (width, 2 * width, 2 * width, width))
        self.motion, self.paint = zeroed(nn.Linear(width, 3)), zeroed(nn.Linear(width, 4 * FINE**2))

    def look(self, past: Tensor, sticks: Tensor, pad: Tensor) -> tuple[Tensor, Glance]:
        """Tokens (n, places, dim), from the last two frames' latents (n, 6, H, W) and sticks (n, rows, 4).

        Both frames are first turned as the camera will be, so that all is seen where it must be drawn.
        """
        before, frame = past.float().chunk(2, 1)
        turn, earlier = self._turn(sticks), self._turn(F.pad(sticks[:, :-1], (0, 0, 1, 0)))
        with torch.no_grad():
            turned = self.turned(frame, turn)
            change = turned - self.turned(before, turn + earlier)
            pixels = torch.cat([turned + 2, change], 1).to(pad.dtype)
            cells = pixels.unflatten(3, (-1, FINE)).unflatten(2, (-1, FINE)).permute(0, 2, 4, 1, 3, 5).flatten(3)
        fine = self.steered[0]((self.stem(cells) + self.places.to(pad.dtype)).permute(0, 3, 1, 2), pad)
        coarse = self.steered[1](self.halve(fine), pad)
        return self.to_tokens(coarse).flatten(2).mT, Glance(frame, turn, fine, coarse)

    def draw(self, tokens: Tensor, glance: Glance, pad: Tensor) -> Drawing:
        rows, columns = (side // 2 for side in glance.coarse.shape[2:])
        x = self.from_tokens(F.layer_norm(tokens, tokens.shape[-1:])).mT.unflatten(2, (rows, columns))
        x = self.steered[2](glance.coarse + F.pixel_shuffle(x, 2), pad)
        x = self.steered[3](glance.fine + F.pixel_shuffle(self.double_up(x), 2), pad)
        x, frame = x.permute(0, 2, 3, 1), glance.frame
        motion, paint = self.motion(x).float().permute(0, 3, 1, 2), self.paint(x).float().unflatten(3, (4, FINE, FINE))
        colour, amount = paint.permute(0, 3, 1, 4, 2, 5).reshape(len(x), 4, *frame.shape[2:]).split(3, 1)
        flow, stays = 0.05 * motion[:, :2], _enlarged(motion[:, 2:], frame) + self.overlay_logits()
        repainted = (amount - 2).sigmoid()
        if not self.training:  # A little of every choice is the best guess of one frame, and a fog after four.
            stays, repainted = DECISIVENESS * stays, repainted * (repainted > FAINTEST_PAINT)
        moved = warp(frame, glance.turn + flow, "bicubic").lerp(frame, stays.sigmoid())
        return Drawing(moved.lerp(colour - 2, repainted).clamp(-4, 4), repainted, glance.turn, flow)

    def turned(self, frame: Tensor, turn: Tensor) -> Tensor:
        return warp(frame, turn, "bilinear").lerp(frame, self.overlay_logits().sigmoid())

    def overlay_logits(self) -> Tensor:
        return OVERLAY_GAIN * self.overlay.float()

    def _turn(self, sticks: Tensor) -> Tensor:
        """A camera that turns moves the picture by a field that is quadratic in the place, whatever it shows."""
        x, y = _places(self.places.shape[1:3], sticks.device)
        weights = self.camera(torch.cat([sticks.flatten(1), sticks[:, -1].square()], 1)).float().view(-1, 2, 5, 1, 1)
        return (weights * torch.stack([x**0, x, y, x * x, x * y])).sum(2)


def warp(frames: Tensor, flow: Tensor, mode: str) -> Tensor:
    """`flow`, (n, 2, h, w) at any size, says how far away each new pixel comes from, in halves of the frame."""
    sources = _enlarged(flow, frames) + torch.stack(_places(frames.shape[2:], flow.device))
    return F.grid_sample(frames, sources.permute(0, 2, 3, 1), mode, "border", align_corners=False)


def _enlarged(field: Tensor, like: Tensor) -> Tensor:
    """Bilinear, as two products, which a CPU runs and differentiates several times faster than `interpolate`."""
    with torch.autocast(field.device.type, enabled=False):
        down, across = (
            F.interpolate(torch.eye(small, device=field.device)[None], large, mode="linear")[0]
            for small, large in zip(field.shape[2:], like.shape[2:], strict=True)
        )
        return down.T @ (field @ across)


def _places(size: torch.Size, device: torch.device) -> tuple[Tensor, ...]:
    """The centres of the cells, from -1 to 1: x, then y."""
    return torch.meshgrid(*((2 * torch.arange(n, device=device) + 1) / n - 1 for n in size[::-1]), indexing="xy")
