"""What a world that moves its last frame is scored by."""

import os

import torch
import torch.nn.functional as F
from torch import Tensor

from world_model.model.mover import Drawing, Mover, warp

REPAINT_COST = float(os.environ.get("REPAINT", 0.15))
RARE = float(os.environ.get("RARE", 0))
DETAIL = float(os.environ.get("DETAIL", 0))
BEND = float(os.environ.get("BEND", 1))


def moving_losses(mover: Mover, drawing: Drawing, latents: Tensor, has_target: Tensor) -> dict[str, Tensor]:
    """latents: (clips, 1 + frames, channels, h, w), from the frame that the first action was taken on."""
    last, truth = latents[:, :-1].flatten(0, 1), latents[:, 1:].flatten(0, 1)
    counted = has_target.flatten().view(-1, 1, 1, 1)
    gap, weight = drawing.frames - truth, counted.float()
    if RARE:
        weight = weight * RARE * _rarity(last, drawing)
    halved = _halved(gap)
    # Mostly at coarse scales, where blurring a texture that is a pixel off gains nothing.
    squares = _halved((gap * gap).mean(1, keepdim=True))
    errors = 0.5 * _distance(squares) + _distance(
        halved.square().mean(1, keepdim=True)
    )
    coarse = _distance(_halved(halved).square().mean(1, keepdim=True))
    # Small pictures give the camera a slope to follow however far it turns.
    small = F.avg_pool2d(last, 4), F.avg_pool2d(truth, 4)
    moving = 1 - F.avg_pool2d((10 * mover.overlay.detach()).sigmoid(), 4)
    missed = (warp(small[0], drawing.turn, "bilinear") - small[1]) * moving
    flow = drawing.flow
    return {
        "rare": (squares * weight).mean(),
        "picture": (errors * counted).mean() + (coarse * counted).mean(),
        "extremes": DETAIL * ((_extremes(drawing.frames) - _extremes(truth)).square() * counted).mean(),
        "turn": 0.5 * (_distance(missed.square().mean(1, keepdim=True)) * counted).mean(),
        "repainted": REPAINT_COST * drawing.repainted.mean(),
        "bent": BEND * (flow.diff(dim=2).abs().mean() + flow.diff(dim=3).abs().mean()),
    }


def _distance(squares: Tensor) -> Tensor:
    return (squares + 0.005).sqrt()


@torch.no_grad()
def _rarity(last: Tensor, drawing: Drawing) -> Tensor:
    """From 0 to 1 at half size: how near each place will be to a colour that is rare in this batch."""
    levels = ((last + 4) * 1.5).long().clamp(0, 11)
    colours = (levels[:, :1] * 12 + levels[:, 1:2]) * 12 + levels[:, 2:]
    shares = (
        torch.zeros(12**3, device=last.device).index_add_(0, colours.flatten(), torch.ones_like(last[:, 0]).flatten())
        / colours.numel()
    )
    rare = F.max_pool2d((1 / (1 + shares / 0.002))[colours], 2)
    return F.max_pool2d(warp(rare, drawing.turn, "bilinear"), 3, 1, 1)


def _halved(x: Tensor) -> Tensor:
    return F.avg_pool2d(x, 2)


def _extremes(frames: Tensor) -> Tensor:
    """The brightest and the darkest of each colour in each part of the picture, wherever exactly it lies."""
    rows = frames.unflatten(2, (-1, 4))
    both = torch.cat([rows.max(3).values, -rows.min(3).values], 1)
    return F.max_pool2d(both, (2, 8), (1, 4))
