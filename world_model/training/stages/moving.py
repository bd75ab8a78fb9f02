"""What a world that moves its last frame is scored by."""

import torch
import torch.nn.functional as F
from torch import Tensor

from world_model.model.mover import Drawing, Mover, warp

REPAINT_COST = 0.2  # Paint is a blurred guess, so it must earn its place against a moved pixel that is a little off.
RARE_WEIGHT, RARE_SHARE, COLOUR_LEVELS = 8.0, 0.002, 12


def moving_losses(mover: Mover, drawing: Drawing, latents: Tensor, has_target: Tensor) -> dict[str, Tensor]:
    """latents: (clips, 1 + frames, channels, h, w), from the frame that the first action was taken on."""
    last, truth = latents[:, :-1].flatten(0, 1), latents[:, 1:].flatten(0, 1)
    counted, gap = has_target.flatten().view(-1, 1, 1, 1), drawing.frames - truth
    squares, halved = F.avg_pool2d(_squares(gap), 2), F.avg_pool2d(gap, 2)
    # Mostly at coarse scales, where blurring a texture that is a pixel off gains nothing.
    scales = 0.5 * _distance(squares), _distance(_squares(halved)), _distance(_squares(F.avg_pool2d(halved, 2)))
    # Small pictures give the camera a slope to follow however far it turns.
    missed = warp(F.avg_pool2d(last, 4), drawing.turn, "bilinear") - F.avg_pool2d(truth, 4)
    missed = missed * (1 - F.avg_pool2d(mover.overlay_logits().detach().sigmoid(), 4))
    return {
        "picture": torch.stack([(errors * counted).mean() for errors in scales]).sum(),
        "objects": RARE_WEIGHT * (squares * _rarity(last, drawing.turn) * counted).mean(),
        "turn": 0.5 * (_distance(_squares(missed)) * counted).mean(),
        "repainted": REPAINT_COST * drawing.repainted.mean(),
        "bent": drawing.flow.diff(dim=2).abs().mean() + drawing.flow.diff(dim=3).abs().mean(),
    }


def _squares(gaps: Tensor) -> Tensor:
    return gaps.square().mean(1, keepdim=True)


def _distance(squares: Tensor) -> Tensor:
    return (squares + 0.005).sqrt()


@torch.no_grad()
def _rarity(last: Tensor, turn: Tensor) -> Tensor:
    """From 0 to 1 at half size: how near each place will be to a colour that is rare in this batch.

    That finds objects without the engine. Taken from the next frame, it would teach the model to invent them.
    """
    levels = ((last + 4) * COLOUR_LEVELS / 8).long().clamp(0, COLOUR_LEVELS - 1)
    colours = (levels[:, :1] * COLOUR_LEVELS + levels[:, 1:2]) * COLOUR_LEVELS + levels[:, 2:]
    counts = last.new_zeros(COLOUR_LEVELS**3).index_add_(0, colours.flatten(), last.new_ones(colours.numel()))
    rare = F.max_pool2d((1 / (1 + counts / (RARE_SHARE * colours.numel())))[colours], 2)
    return F.max_pool2d(warp(rare, turn, "bilinear"), 3, 1, 1)
