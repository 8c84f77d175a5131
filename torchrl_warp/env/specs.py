"""TorchRL's specs for a layout."""

from collections.abc import Iterable

import torch
from torchrl.data import Bounded, Categorical, Composite, TensorSpec, Unbounded

from torchrl_warp.compat.multi_categorical import MultiCategorical
from torchrl_warp.core.declaration import Action, Continuous, Key
from torchrl_warp.kernels.layout import Layout, Leaf


def _unbounded(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> TensorSpec:
    """Given the shape, TorchRL would fill two whole tensors with the dtype's limits."""
    spec = Unbounded(shape=(1,), dtype=dtype, device=device)
    spec.shape, box = shape, spec.space
    box.low, box.high = box.low.expand(shape), box.high.expand(shape)
    return spec


def _value_spec(leaf: Leaf, rows: int, device: torch.device) -> TensorSpec:
    common = {"shape": (rows, *leaf.shape), "dtype": leaf.dtype, "device": device}
    if leaf.dtype is torch.bool:
        return Categorical(2, **common)
    if leaf.field.low is None or leaf.field.high is None:
        return _unbounded((rows, *leaf.shape), leaf.dtype, device)
    low, high = leaf.field.low, leaf.field.high
    if not leaf.dtype.is_floating_point:
        low, high = max(low, torch.iinfo(leaf.dtype).min), min(high, torch.iinfo(leaf.dtype).max)
    return Bounded(low, high, **common)


def _action_spec(leaf: Leaf, action: Action, rows: int, device: torch.device) -> TensorSpec:
    common = {"shape": (rows, *leaf.shape), "dtype": leaf.dtype, "device": device}
    if isinstance(action, Continuous):
        low, high = torch.tensor([action.low, action.high], dtype=leaf.dtype, device=device)
        return Bounded(low.expand(rows, *leaf.shape), high.expand(rows, *leaf.shape), **common)
    if len(action.sizes) == 1:
        return Categorical(action.sizes[0], **common)
    return MultiCategorical(torch.tensor(action.sizes, device=device), **common)


def _composite(
    layout: Layout, specs: Iterable[tuple[Key, TensorSpec]], rows: int, device: torch.device
) -> Composite:
    composite = Composite(shape=(rows,), device=device)
    for key, spec in specs:
        if key[:1] in layout.groups_by_prefix and key[0] not in composite:
            composite[key[0]] = Composite(
                shape=(rows, layout.groups_by_prefix[key[:1]].count), device=device
            )
        composite[key] = spec
    return composite


def values(layout: Layout, leaves: Iterable[Leaf], rows: int, device: torch.device) -> Composite:
    specs = ((leaf.key, _value_spec(leaf, rows, device)) for leaf in leaves)
    return _composite(layout, specs, rows, device)


def actions(layout: Layout, rows: int, device: torch.device) -> Composite:
    pairs = zip(layout.actions, layout.groups_by_prefix.values(), strict=True)
    specs = ((leaf.key, _action_spec(leaf, group.action, rows, device)) for leaf, group in pairs)
    return _composite(layout, specs, rows, device)
