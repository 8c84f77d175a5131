"""Moves the tensors of single steps into a `[rows, steps]` batch."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDictBase

from torchrl_warp.batches.batch import Batch
from torchrl_warp.compat.tree import flatten
from torchrl_warp.core.declaration import Key
from torchrl_warp.kernels.layout import Leaf
from torchrl_warp.runtime import ops

# One step touches a cache line for every row of every tensor. So steps wait in a window that fits
# the cache, and go into the batch together.
_WINDOW_BYTES = {"cpu": 4 << 20, "cuda": 64 << 20}
_MOST_WINDOW_STEPS = 32


class Recorder:
    """`after` names the "next" tensors that each step brings beside its TensorDict."""

    def __init__(self, batch: Batch, after: Sequence[Leaf], step_bytes: int) -> None:
        fitting = _WINDOW_BYTES[batch.device.type] // (batch.rows * step_bytes)
        self._window = max(min(fitting, _MOST_WINDOW_STEPS, batch.steps // 2), 1)
        self._batch, self._on_cpu = batch, batch.device.type == "cpu"
        self._next_keys: list[Key] = [("next", *leaf.key) for leaf in after]
        batch.allocate_leaves(after, ("next",))
        self._seen: list[Key] = []  # the keys of the last root
        self._root_keys: list[Key] = []  # those of them that are recorded
        self._waiting: list[Any] = []  # step after step: the root's values, then "next"
        self._first = self._count = 0
        self._is_plain = True
        self._non_tensors: dict[Key, dict[int, Any]] = {}

    def add(self, root: TensorDictBase, fresh: Sequence[Any], after: Sequence[Any]) -> None:
        """Records one step. `fresh` has tensors that no later step will write to."""
        values = flatten(root)
        if list(values) != self._seen:
            self._flush()
            self._change_keys(root, values)
        ours, waiting = set(map(id, fresh)), self._waiting
        for key in self._root_keys:
            value = values[key]
            if id(value) in ours and not value.requires_grad:
                waiting.append(value)
            elif type(value) is torch.Tensor and not value.requires_grad:
                # The policy may write to it again before the window is full.
                waiting.append(value.clone(memory_format=torch.contiguous_format))
            else:
                waiting.append(value.clone())
                self._is_plain = False
        waiting += after
        self._count += 1
        if self._count == self._window:
            self._flush()

    def finish(self) -> None:
        self._flush()
        for key, by_step in self._non_tensors.items():
            like = next(iter(by_step.values()))
            steps = range(self._batch.steps)
            filled = [by_step[t] if t in by_step else torch.zeros_like(like) for t in steps]
            self._batch.values[key] = torch.stack(filled, 1)

    def _change_keys(self, root: TensorDictBase, values: dict[Key, Any]) -> None:
        batch = self._batch
        flatten(root, batch.dims)
        keys = [key for key in values if key not in self._next_keys and batch.wants(key)]
        for key in keys:
            if isinstance(value := values[key], torch.Tensor) and key not in batch.values:
                batch.allocate(key, value.shape[1:], value.dtype)[:, : self._first] = 0
        for key in set(self._root_keys).difference(keys, self._non_tensors):
            batch.values[key][:, self._first :] = 0
        self._seen, self._root_keys = list(values), keys

    def _flush(self) -> None:
        keys = self._root_keys + self._next_keys
        if self._count and not (self._on_cpu and self._is_plain and self._store_natively(keys)):
            for index, key in enumerate(keys):
                self._store(key, self._waiting[index :: len(keys)])
        self._first += self._count
        self._waiting, self._count, self._is_plain = [], 0, True

    def _store_natively(self, keys: list[Key]) -> bool:
        targets = [self._batch.values[key] for key in keys]
        try:
            ops.library().store_steps.default(self._waiting, targets, self._first)
        except RuntimeError:  # a value changed its dtype, shape or device
            return False
        return True

    def _store(self, key: Key, run: list[Any]) -> None:
        values = self._batch.values
        if key not in values:
            self._non_tensors.setdefault(key, {}).update(enumerate(run, self._first))
            return
        for step, value in enumerate(run, self._first):
            if value.shape[1:] != values[key].shape[2:]:
                raise ValueError(f"{key} changed shape to {list(value.shape)} at step {step}")
        stacked = torch.stack(run, 1) if len(run) > 1 else run[0].unsqueeze(1)
        values[key] = values[key].to(torch.promote_types(stacked.dtype, values[key].dtype))
        values[key][:, self._first : self._first + len(run)] = stacked


class Tape:
    """Records in a CUDA graph: it keeps each step's tensors, which every replay fills again."""

    def __init__(self, after: Sequence[Leaf]) -> None:
        self._next_keys: list[Key] = [("next", *leaf.key) for leaf in after]
        self._runs: dict[Key, list[torch.Tensor]] = {}
        self._dims: dict[Key, tuple[int, ...]] = {}

    def add(self, root: TensorDictBase, fresh: Sequence[Any], after: Sequence[Any]) -> None:
        ours = {*map(id, fresh), *map(id, after)}
        values = flatten(root, self._dims) | dict(zip(self._next_keys, after, strict=True))
        kinds = {key: (type(v), v.shape, getattr(v, "dtype", None)) for key, v in values.items()}
        if self._runs and kinds != {k: (torch.Tensor, *_kind(r[0])) for k, r in self._runs.items()}:
            raise RuntimeError("the steps of a batch differ in their keys, shapes or dtypes")
        for key, value in values.items():
            self._runs.setdefault(key, []).append(value if id(value) in ours else value.clone())

    def write(self, batch: Batch) -> None:
        """The one pass that takes the steps into the batch's own memory."""
        batch.dims.update(self._dims)
        for key, run in self._runs.items():
            if key in self._next_keys or batch.wants(key):
                torch.stack(run, 1, out=batch.allocate(key, run[0].shape[1:], run[0].dtype))


def _kind(tensor: torch.Tensor) -> tuple[torch.Size, torch.dtype]:
    return tensor.shape, tensor.dtype
