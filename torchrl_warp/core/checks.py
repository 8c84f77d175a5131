"""Checks of users' arguments. Each failure names the argument."""

import difflib
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

MAX_OFFSET = 2**62


def integer(name: str, value: Any, low: int, high: int = 2**31 - 1) -> int:
    """Returns `value` as an int within [low, high]."""
    try:
        number = operator.index(None if isinstance(value, bool) else value)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {value!r}") from None
    if not low <= number <= high:
        raise ValueError(f"{name} must be between {low:,} and {high:,}, got {number:,}")
    return number


def seed(value: Any) -> int:
    """Returns any 64-bit integer, signed or not, as unsigned."""
    return integer("seed", value, -(2**63), 2**64 - 1) % 2**64


def episode_length(value: Any) -> int:
    return integer("episode_length", value, 1, 2**31 - 2)


def env_offset(value: Any) -> int:
    return integer("env_offset", value, 0, MAX_OFFSET)


def known(owner: str, kind: str, names: Iterable[str], allowed: Iterable[str]) -> None:
    """Raises at the first of `names` that is not allowed, suggesting a close one."""
    allowed = list(allowed)
    for name in names:
        if name not in allowed:
            close = difflib.get_close_matches(name, allowed, 1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise TypeError(f"{owner} has no {kind} {name!r}{hint}")


def flag(name: str, value: Any) -> bool:
    """Returns `value` as a bool. Strings are refused, since "False" is true."""
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def _array(value: Any) -> np.ndarray:
    array = np.array(value)  # a copy, because torch refuses read-only and negative strides
    # NumPy rounds a list with integers on both sides of 2**63 to floats.
    if array.dtype == float and isinstance(value, list | tuple) and (array >= 2**63).any():
        exact = np.array(value, object)
        if all(isinstance(x, int | np.integer) and 0 <= x < 2**64 for x in exact.flat):
            return exact.astype(np.uint64)
    return array.view(np.uint64) if array.dtype == np.uint64 else array  # torch has no ulonglong


def tensor(name: str, value: Any) -> torch.Tensor:
    """Returns numbers given as a tensor, an array, a list or a scalar, as a real tensor."""
    try:
        result = value if isinstance(value, torch.Tensor) else torch.from_numpy(_array(value))
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold numbers, got {value!r:.80}") from error
    if result.is_complex():
        raise TypeError(f"{name} must hold real numbers, got {result.dtype}")
    return result.detach()


def everywhere(name: str, holds: Any, values: torch.Tensor, requirement: str) -> None:
    """Raises at the first element of `values` for which `holds` is false."""
    if not holds.all():
        index = tuple((~torch.as_tensor(holds)).nonzero()[0].tolist())
        place = f" at index {list(index)}" if index else ""
        raise ValueError(f"{name} must be {requirement}, got {values[index].item()}{place}")
