"""Turns the actions and masks that users give into the tensors that kernels read."""

from typing import Any

import torch
from tensordict import TensorDictBase, is_tensor_collection

from torchrl_warp.compat.tree import find
from torchrl_warp.core import checks
from torchrl_warp.kernels.layout import Leaf


def display(leaf: Leaf) -> str:
    return repr(leaf.key if len(leaf.key) > 1 else leaf.key[0])


def writable(tensordict: Any, shape: torch.Size) -> TensorDictBase:
    """Returns `tensordict` if results can go into it, which must be known before rows move."""
    if not is_tensor_collection(tensordict):
        raise TypeError(f"expected a TensorDict, got {type(tensordict).__name__}")
    if tensordict.batch_size != shape:
        got = list(tensordict.batch_size)
        raise ValueError(f"the TensorDict must have batch size {list(shape)}, got {got}")
    if tensordict.is_locked:
        raise RuntimeError("cannot write into a locked TensorDict")
    return tensordict


def action(leaf: Leaf, value: Any, batch: tuple[int, ...], device: torch.device) -> torch.Tensor:
    """Converts without reading the values, so without a host sync. The kernel checks them."""
    name = display(leaf)
    if value is None:
        raise KeyError(f"the action {name} is missing")
    values = checks.tensor(name, value)
    if values.shape != (*batch, *leaf.shape):
        expected = [*batch, *leaf.shape]
        raise ValueError(f"{name} must have shape {expected}, got {list(values.shape)}")
    if values.is_floating_point() and not leaf.dtype.is_floating_point:
        fits = (values == values.round()) & (values.abs() < 2**31)
        values = torch.where(fits, values, -1)
    return values.to(device, leaf.dtype).contiguous()


def mask(name: str, value: Any, rows: int, device: torch.device) -> torch.Tensor | None:
    if value is None:
        return None
    values = checks.tensor(name, value)
    if values.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"{name!r} must have shape [{rows}, 1], got {list(values.shape)}")
    return values.to(device, torch.bool).contiguous()


class StepReader:
    """Finds the inputs of a step: every group's action, and the `"_step"` mask."""

    def __init__(self, leaves: list[Leaf], rows: int, device: torch.device) -> None:
        self._expected = [(leaf, leaf.dtype, torch.Size((rows, *leaf.shape))) for leaf in leaves]
        self._rows, self._device = rows, device

    def __call__(
        self, tensordict: TensorDictBase
    ) -> tuple[list[torch.Tensor], torch.Tensor | None]:
        actions = []
        for leaf, dtype, shape in self._expected:
            value = find(tensordict, leaf.key)
            ready = (
                type(value) is torch.Tensor
                and value.dtype is dtype
                and value.shape == shape
                and value.device == self._device
                and not value.requires_grad
                and value.is_contiguous()
            )
            actions.append(value if ready else action(leaf, value, shape[:1], self._device))
        return actions, mask("_step", find(tensordict, ("_step",)), self._rows, self._device)
