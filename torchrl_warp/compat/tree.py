"""Moves between flat lists of tensors and nested TensorDicts, at the least cost per step."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase, is_tensor_collection

from torchrl_warp.compat.tensordicts import entries, new_tensordict
from torchrl_warp.core.declaration import Key

Dims = Mapping[Key, tuple[int, ...]]


class Tree:
    """The nesting of `keys`. `dims` has the batch dimensions that nested TensorDicts add to
    `shape`; one that it does not name has those of its parent."""

    def __init__(
        self,
        keys: Iterable[Key],
        dims: Dims,
        shape: Sequence[int],
        device: torch.device | None = None,
        *,
        timed: bool = False,
        dropped: Iterable[Key] = (),
    ) -> None:
        self._root = _Node((), list(enumerate(keys)), (), dims, tuple(shape), timed, list(dropped))
        self._device = device

    def build(self, values: Sequence[Any], device: torch.device | None = None) -> TensorDict:
        return self._root.build(values, device or self._device, {})

    def build_over(self, values: Sequence[Any], base: TensorDictBase) -> TensorDict:
        """Like `build`, also keeping the entries of `base` that are not `dropped`."""
        return self._root.build(values, self._device, self._root.kept(base))


class _Node:
    def __init__(
        self,
        path: Key,
        keys: list[tuple[int, Key]],
        inherited: tuple[int, ...],
        dims: Dims,
        shape: tuple[int, ...],
        timed: bool,
        dropped: list[Key],
    ) -> None:
        depth, own = len(path), dims.get(path, inherited)
        self.shape = torch.Size(shape + own)
        self.names = [None] * (len(shape) - 1) + ["time"] + [None] * len(own) if timed else None
        self.leaves = [(key[-1], index) for index, key in keys if len(key) == depth + 1]
        self.dropped = [key[-1] for key in dropped if key[:-1] == path]
        below: dict[str, list[tuple[int, Key]]] = {}
        for index, key in keys:
            if len(key) > depth + 1:
                below.setdefault(key[depth], []).append((index, key))
        self.children = {
            name: _Node((*path, name), held, own, dims, shape, timed, dropped)
            for name, held in below.items()
        }
        self.replaced = {*self.dropped, *(name for name, _ in self.leaves)}

    def kept(self, base: TensorDictBase) -> dict[str, Any]:
        kept = {}
        for name, value in _items(base):
            if name not in self.replaced:
                kept[name] = value if name in self.children else shallow_copy(value)
        return kept

    def build(
        self, values: Sequence[Any], device: torch.device | None, result: dict[str, Any]
    ) -> TensorDict:
        for name, index in self.leaves:
            result[name] = values[index]
        for name, child in self.children.items():
            result[name] = child.build(
                values, device, child.kept(result[name]) if name in result else {}
            )
        return new_tensordict(result, self.shape, device, self.names and self.names.copy())


def _items(tensordict: TensorDictBase) -> Iterable[tuple[str, Any]]:
    return entries(tensordict).items() if type(tensordict) is TensorDict else tensordict.items()


def shallow_copy(value: Any) -> Any:
    if type(value) is torch.Tensor:
        return value
    if type(value) is not TensorDict:
        return value.copy() if is_tensor_collection(value) else value
    copied = {name: shallow_copy(item) for name, item in entries(value).items()}
    return new_tensordict(copied, value.batch_size, value.device)


def exact_copy(tensordict: TensorDictBase) -> TensorDictBase:
    """`clone` copies a TensorDict that has a device by adding 0, which turns -0.0 into 0.0."""
    return tensordict.apply(torch.clone, filter_empty=False)


def as_key(key: str | Key) -> Key:
    return (key,) if isinstance(key, str) else key


def find(tensordict: TensorDictBase, key: Key) -> Any:
    """`tensordict.get(key, None)`, with less overhead."""
    value: Any = tensordict
    for name in key:
        if value is None:
            break
        value = entries(value).get(name) if type(value) is TensorDict else value.get(name, None)
    return value


def put(tensordict: TensorDictBase, key: Key, value: Any) -> None:
    """`tensordict.set(key, value)`, for a value whose shape and device are known to fit."""
    parent = find(tensordict, key[:-1])
    if type(parent) is TensorDict:
        entries(parent)[key[-1]] = value
    else:
        tensordict.set(key, value)


def flatten(
    tensordict: TensorDictBase,
    dims: dict[Key, tuple[int, ...]] | None = None,
    ndim: int = 1,
    path: Key = (),
) -> dict[Key, Any]:
    """The values by key, through plain nested TensorDicts, whose batch dimensions past `ndim`
    are noted in `dims`."""
    values = {}
    for name, value in _items(tensordict):
        key = (*path, name)
        if type(value) is TensorDict:
            values.update(flatten(value, dims, ndim, key))
            if dims is not None:
                dims[key] = tuple(value.batch_size[ndim:])
        else:
            values[key] = value
    return values
