"""Reads and rearranges the frames of a batch whose last dimension is time."""

from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase


def per_frame(batch: TensorDictBase, key: NestedKey) -> torch.Tensor:
    """An entry that has one value for each frame, in the shape of the batch."""
    if batch.ndim == 0:
        raise ValueError("the batch needs a time dimension, but its batch size is []")
    values = batch[key]
    if values.shape[batch.ndim :].numel() != 1:
        shape, frames = list(values.shape), list(batch.shape)
        raise ValueError(f"{key!r} must have one value for each of {frames} frames, got {shape}")
    return values.reshape(batch.shape)


def find_flags(batch: TensorDictBase, *keys: NestedKey) -> torch.Tensor | None:
    """The first of `keys` that has one flag for each frame, as a mask of actions has not."""
    for key in keys:
        flags = batch.get(key, None)
        is_bool = isinstance(flags, torch.Tensor) and flags.dtype is torch.bool
        if is_bool and flags.shape in (batch.shape, (*batch.shape, 1)):
            return flags.reshape(batch.shape)
    return None


def take(value: Any, frames: torch.Tensor, old: torch.Size, new: torch.Size) -> Any:
    """Picks `frames`, by flat index, from a value of batch `old`, and gives them batch `new`."""
    own = value.shape[len(old) :]
    flat = value.reshape(old.numel(), *own)
    is_tensor = isinstance(value, torch.Tensor)
    picked = flat.index_select(0, frames.to(flat.device)) if is_tensor else flat[frames]
    return picked.reshape(*new, *own)
