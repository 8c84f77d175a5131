"""What the processes of `torchrun` share. In a single process, nothing here does anything."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import distributed


def rank() -> int:
    return distributed.get_rank() if count() > 1 else 0


def count() -> int:
    is_up = distributed.is_available() and distributed.is_initialized()
    return distributed.get_world_size() if is_up else 1


def average(tensor: torch.Tensor) -> torch.Tensor:
    """Replaces `tensor` with its mean over the processes."""
    if (processes := count()) > 1:
        distributed.all_reduce(tensor)
        tensor /= processes
    return tensor


def gather(value: Any) -> list[Any]:
    values = [value] * count()
    if len(values) > 1:
        distributed.all_gather_object(values, value)
    return values


def copy_from_first(tensors: Iterable[torch.Tensor]) -> None:
    if count() > 1:
        for tensor in tensors:
            distributed.broadcast(tensor.detach(), 0)
