"""The energy score, which teaches a model to draw a sharp sample in a single pass.

A squared error is least for the mean of all futures: a fog, which an agent learns to farm. The energy score takes two
samples, and is their mean distance from the truth less half their distance from each other. It is least when they are
drawn from the true distribution, in whatever fixed features the distances are measured.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def energy_score(first: Tensor, second: Tensor, truth: Tensor, sides: tuple[int, ...]) -> Tensor:
    """The score of each frame, (n,), from features of shape (n, channels, h, w).

    Distances are taken over squares of each of `sides`, which ask for the right detail in each place, and over the
    whole frame, which asks that the places agree with each other.
    """
    squares = torch.stack([first - truth, second - truth, first - second]).square().mean(2)
    pooled = [F.avg_pool2d(squares, side, ceil_mode=True) for side in sides] + [squares.mean((2, 3), keepdim=True)]
    # The offset keeps the root's gradient finite where two samples agree.
    distances = torch.stack([(scale + 1e-5).sqrt().mean((2, 3)) for scale in pooled]).mean(0)
    return (distances[0] + distances[1] - distances[2]) / 2


def object_score(first: Tensor, second: Tensor, truth: Tensor) -> Tensor:
    """The same for object logits (n, 1, H, W): where objects are, and more coarsely, whether there are any.

    Weighting the latents' loss by the true frame's objects would teach the model to invent them. This does not.
    """
    masks = [(logits.float() / 2).sigmoid() for logits in (first, second, truth)]
    # The root lifts a distant enemy nearer to a close one.
    presence = [(F.avg_pool2d(mask, 16) + 1e-3).sqrt() for mask in masks]
    return energy_score(masks[0], masks[1], masks[2], (8, 16)) + energy_score(
        presence[0], presence[1], presence[2], (1,)
    )
