"""Advantages and their statistics, by ops whose results do not depend on the thread count."""

import math
from dataclasses import dataclass

import torch

from torchrl_warp.learn import processes


def discounted_sums(terms: torch.Tensor, discounts: torch.Tensor) -> torch.Tensor:
    """Solves `sums[:, t] = terms[:, t] + discounts[:, t] * sums[:, t + 1]` in log(T) passes.

    It overwrites both arguments.
    """
    span = 1
    while span < terms.shape[1]:
        earlier = discounts[:, :-span]
        terms[:, :-span].add_(earlier * terms[:, span:])
        earlier.copy_(earlier * discounts[:, span:])
        span *= 2
    return terms


def generalized_advantage(
    reward: torch.Tensor,
    value: torch.Tensor,
    next_value: torch.Tensor,
    done: torch.Tensor,
    terminated: torch.Tensor,
    gamma: float,
    lmbda: float,
) -> torch.Tensor:
    """TorchRL's `GAE` over `[rows, steps, ...]`. A truncated episode is bootstrapped."""
    errors = reward + (gamma * next_value).masked_fill_(terminated, 0) - value
    return discounted_sums(errors, torch.full_like(errors, gamma * lmbda).masked_fill_(done, 0))


@dataclass(frozen=True)
class Moments:
    mean: float = 0.0
    mean_square: float = 0.0

    @property
    def deviation(self) -> float:
        """What is left below the floor is only rounding."""
        return math.sqrt(max(self.mean_square - self.mean**2, 1e-8 * self.mean_square))

    def standardize(self, values: torch.Tensor) -> torch.Tensor:
        return (values - self.mean) / (self.deviation or 1.0)

    def toward(self, other: "Moments", rate: float) -> "Moments":
        return Moments(
            self.mean + rate * (other.mean - self.mean),
            self.mean_square + rate * (other.mean_square - self.mean_square),
        )


def means(*tensors: torch.Tensor) -> list[float]:
    """The mean of each, over all processes. torch gives each row of a sum to one thread."""
    rows = torch.stack(tensors).flatten(1)
    return processes.average(rows.sum(1, dtype=torch.float64) / rows.shape[1]).tolist()


def moments(weights: torch.Tensor, *tensors: torch.Tensor) -> tuple[float, list[Moments]]:
    """The mean of `weights`, and the weighted moments of each tensor."""
    weighted = [weights * each for each in tensors]
    squares = [a * b for a, b in zip(weighted, tensors, strict=True)]
    share, *sums = means(weights, *weighted, *squares)
    share = share or 1.0
    pairs = zip(sums, sums[len(tensors) :], strict=False)
    return share, [Moments(first / share, second / share) for first, second in pairs]
