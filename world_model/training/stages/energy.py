"""The energy score, which teaches a model to draw a sharp sample in a single pass.

A squared error is least for the mean of all futures: a fog, which an agent learns to farm. The energy score takes two
samples, and is their mean distance from the truth less half their distance from each other. It is least when they are
drawn from the true distribution, in whatever fixed features the distances are measured.
"""

import torch
from torch import Tensor

# Distances are sqrt(mean square + this). Without it, a slight error in an empty cell pulls as hard as a lost enemy.
SOFTENING = 0.01


def energy_losses(samples: Tensor, truth: Tensor, has_target: Tensor, object_channels: int) -> dict[str, Tensor]:
    """samples: (clips, 2, channels, frames, h, w). truth: (clips, channels, frames, h, w). has_target: (clips, frames).

    Objects are scored apart, or the walls' unpredictable texture would drown them. Weighting the loss by the true
    frame's objects would do that too, but would teach the model to invent them.
    """
    first, second = samples.unbind(1)
    gaps = torch.stack([first - truth, second - truth, first - second]).movedim(2, -1)
    scores = {"energy": _score(gaps[..., object_channels:])}
    if object_channels:
        objects = gaps[..., :object_channels]
        # How much object there is in each part of the frame, wherever exactly it stands.
        amounts = 2 * _halve(objects.mean(-1))[..., None]
        scores["objects"] = _score(objects) + _score(amounts)
    return {name: (score * has_target).mean() for name, score in scores.items()}


def _score(gaps: Tensor) -> Tensor:
    """(3, ..., h, w, features) -> (...). Distances over cells ask for the right detail in each place, and those over
    blocks and the whole frame ask that the places agree with each other."""
    squares = gaps.square().mean(-1)
    scales = squares, _halve(squares), squares.mean((-2, -1), keepdim=True)
    distances = torch.stack([(scale + SOFTENING).sqrt().mean((-2, -1)) for scale in scales]).mean(0)
    return (distances[0] + distances[1] - distances[2] - SOFTENING**0.5) / 2


def _halve(x: Tensor) -> Tensor:
    """The means of 2x2 blocks over the last two axes. An odd side is left as it is."""
    rows, columns = (2 - side % 2 for side in x.shape[-2:])
    return x.unflatten(-1, (-1, columns)).unflatten(-3, (-1, rows)).mean((-3, -1))
