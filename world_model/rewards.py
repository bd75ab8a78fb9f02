"""What a world's reward head means, and how a reward is drawn from its expectation."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

# The head has a logit for each band: how far the reward reaches from the band's start to its end.
Band = tuple[float, float]
# Each amount other than 0 that the footage paid, and in how many steps.
Payments = tuple[tuple[float, int], ...]
MOST_AMOUNTS = 16


def widened(bands: Sequence[Band], low: float, high: float) -> tuple[Band, ...]:
    """Bands that also cover `low` to `high`. Those that a world has learned stay, so that it pays what it did."""
    if not bands:
        return ((low, high if high > low else 1.0),)
    least, most = span_of(bands)
    return (*bands, *[(most, high)] * (high > most), *[(least, low)] * (low < least))


def span_of(bands: Sequence[Band]) -> Band:
    return min(map(min, bands)), max(map(max, bands))


def band_shares(rewards: Tensor, bands: Sequence[Band]) -> Tensor:
    """(...) -> (..., bands). Cross-entropy on these has the expected reward as its optimum."""
    return torch.stack([((rewards - start) / (end - start)).clamp(0, 1) for start, end in bands], -1)


def expected_reward(shares: Tensor, bands: Sequence[Band]) -> Tensor:
    """The inverse of `band_shares`."""
    return bands[0][0] + torch.stack([(end - start) * shares[..., k] for k, (start, end) in enumerate(bands)]).sum(0)


def as_payments(counts: Counter[float]) -> Payments | None:
    """None if rewards take so many values that they are better seen as continuous."""
    return tuple(sorted(counts.items())) if 0 < len(counts) <= MOST_AMOUNTS else None


def usual_payment(payments: Payments | None) -> float:
    """The size of the commonest one. Agents count in it, so a game that pays hundreds is learned like any other."""
    return abs(max(payments, key=lambda payment: payment[1])[0]) if payments else 1.0


class RewardDraw:
    """Draws 0 or an amount that the footage paid, with the expectation as its mean."""

    def __init__(self, payments: Payments, device: torch.device) -> None:
        self.sides = []
        for sign in (1, -1):
            if side := sorted((sign * amount, count) for amount, count in payments if sign * amount > 0):
                amounts, counts = torch.tensor(side, dtype=torch.float32).T
                edges, mean = counts.cumsum(0)[:-1] / counts.sum(), float(amounts @ counts / counts.sum())
                self.sides.append((sign, amounts.to(device), edges.to(device), mean, side[-1][0]))

    def __call__(self, expected: Tensor, chances: Tensor) -> Tensor:
        """expected: (rows,). chances: (rows, 2), uniform."""
        drawn, (whether, which) = torch.zeros_like(expected), chances.unbind(1)
        for sign, amounts, edges, mean, most in self.sides:
            size, usual = sign * expected, amounts[(which[:, None] > edges).sum(1)]
            # Above the usual payment's mean, the largest makes up the rest.
            amount = torch.where(whether * (most - mean) < size - mean, most, usual)
            drawn = drawn + sign * amount * (whether * mean < size)
        return drawn
