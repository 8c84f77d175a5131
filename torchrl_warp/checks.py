"""Checks of users' arguments. Each failure names the argument."""

import operator
from typing import Any

import numpy as np
import torch


def integer(name: str, value: Any, low: int, high: int = 2**31 - 1) -> int:
    """Returns `value` as an int within [low, high]."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    number = operator.index(value)
    if not low <= number <= high:
        raise ValueError(f"{name} must be between {low:,} and {high:,}, got {number:,}")
    return number


def flag(name: str, value: Any) -> bool:
    """Returns `value` as a bool. Strings are refused, since "False" is true."""
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def tensor(name: str, value: Any) -> torch.Tensor:
    """Returns numbers given as a tensor, an array, a list or a scalar, as a real tensor."""
    try:
        # A copy makes read-only and negatively strided arrays acceptable to torch.
        result = value if isinstance(value, torch.Tensor) else torch.from_numpy(np.array(value))
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold numbers, got {value!r:.80}") from error
    if result.is_complex():
        raise TypeError(f"{name} must hold real numbers, got {result.dtype}")
    return result.detach()


def everywhere(name: str, holds: torch.Tensor, values: torch.Tensor, requirement: str) -> None:
    """Raises at the first element of `values` for which `holds` is false."""
    if not holds.all():
        index = tuple((~holds).nonzero()[0].tolist())
        place = f" at index {list(index)}" if index else ""
        raise ValueError(f"{name} must be {requirement}, got {values[index].item()}{place}")
