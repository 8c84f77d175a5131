"""Calls an environment's one-row reference on batches of states."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase

from torchrl_warp.core import checks
from torchrl_warp.core.declaration import Continuous, Field, Key
from torchrl_warp.core.reference import Random, Reference
from torchrl_warp.core.threefry import MASK, threefry
from torchrl_warp.env.base import Env
from torchrl_warp.kernels.layout import Leaf

_DTYPES = {float: np.float32, int: np.int64, bool: np.bool_}
_POOL_DRAWER = 2  # `Drawer::kPool` in csrc/engine/random.h

Arrays = dict[Key, np.ndarray]


class ReferenceRunner:
    """Each method takes `[n]` states, as from `get_state`, and the row that each belongs to."""

    def __init__(self, env: Env) -> None:
        assert env.reference is not None
        layout = self._layout = env.engine.layout
        self._reference, self._episode_length = env.reference, env.episode_length
        self._pool = None if env.reset_pool is None else env.reset_pool.cpu()
        self._params = {name: values.cpu().numpy() for name, values in env.params.items()}
        self._state: list[Key] = [("state", name) for name in layout.declaration.state]
        self._observed = [k for k, s in layout.slots.items() if s.word in layout.observation_words]
        self._constants = {
            name: np.float32(value) if isinstance(value, float) else value
            for name, value in layout.declaration.constants.items()
        }
        self._tables = {}
        for name, value in layout.declaration.tables.items():
            dtype = _DTYPES[layout.tables[name].field.dtype]
            table: np.ndarray = checks.tensor(name, value).cpu().double().numpy().astype(dtype)
            table.flags.writeable = False
            self._tables[name] = table[()]

    def reset(self, states: TensorDictBase, rows: torch.Tensor) -> TensorDictBase:
        """The named fields that the episodes of `states` start with."""
        if self._pool is not None:
            keys = [(low + _POOL_DRAWER & MASK, high) for low, high in _episode_keys(states)]
            return self._pool[[Random(key, 0, 0).integer(len(self._pool)) for key in keys]]
        return self._fields(self._call("reset", states, rows, {}, self._state))

    def step(
        self, states: TensorDictBase, rows: torch.Tensor, actions: TensorDictBase
    ) -> tuple[TensorDictBase, torch.Tensor, torch.Tensor]:
        """The named fields, all agents' rewards and `terminated`. Clocks have advanced already."""
        inputs = {**self._arrays(states), ("action",): self._joined(actions)}
        wanted = [*self._state, ("reward",), ("terminated",)]
        results = self._call("step", states, rows, inputs, wanted)
        reward, terminated = (torch.from_numpy(results[key]) for key in wanted[-2:])
        return self._fields(results), reward, terminated

    def observe(self, states: TensorDictBase, rows: torch.Tensor) -> dict[Key, torch.Tensor]:
        inputs = {**self._arrays(states), ("terminated",): states["episode", "terminated"].numpy()}
        results = self._call("observe", states, rows, inputs, self._observed)
        observations = {}
        for leaf in self._layout.observations:
            in_group = leaf.key[:1] in self._layout.groups_by_prefix
            values = results["_".join(leaf.key[in_group:]),]
            own = self._part(values, leaf) if in_group else values
            observations[leaf.key] = torch.from_numpy(own).reshape(len(rows), *leaf.shape)
        return observations

    def _arrays(self, states: TensorDictBase) -> Arrays:
        return {key: states[key[1]].numpy() for key in self._state}

    def _fields(self, results: Arrays) -> TensorDictBase:
        fields = {key[1]: torch.from_numpy(results[key]) for key in self._state}
        return TensorDict(fields, [len(results[self._state[0]])])

    def _part(self, values: np.ndarray, leaf: Leaf) -> np.ndarray:
        """A view of one group's share of an array that all agents' values are padded to fit."""
        first = self._layout.first_agent.get(leaf.key[:1], 0)
        by_agent = values.reshape(len(values), self._layout.agents, -1)
        return by_agent[:, first : first + leaf.agents, : leaf.width]

    def _joined(self, actions: TensorDictBase) -> np.ndarray:
        layout = self._layout
        joined = _zeros(layout.slots["action",].field, len(actions))
        for leaf, group in zip(layout.actions, layout.groups_by_prefix.values(), strict=True):
            values, space = actions[leaf.key].numpy(), group.action
            if isinstance(space, Continuous) and space.clip:
                values = values.clip(space.low, space.high)
            self._part(joined, leaf)[:] = values.reshape(len(actions), leaf.agents, -1)
        return joined

    def _call(
        self,
        rule: str,
        states: TensorDictBase,
        rows: torch.Tensor,
        inputs: Mapping[Key, np.ndarray],
        wanted: list[Key],
    ) -> Arrays:
        """Calls `rule` once for each state, and returns what it leaves in the `wanted` slots."""
        if getattr(self._reference, rule, None) in (None, getattr(Reference, rule)):
            raise TypeError(f"the reference {self._reference.__name__} must define {rule}()")
        slots = self._layout.slots
        names = [*self._state, ("action",), ("reward",), ("terminated",), *self._observed]
        given = {key: inputs[key].copy() for key in names if key in inputs}
        results = {key: _zeros(slots[key].field, len(rows)) for key in wanted}
        clocks = states["episode", "clock"].tolist()
        for i, (row, key) in enumerate(zip(rows.tolist(), _episode_keys(states), strict=True)):
            reference = self._blank(row, clocks[i], key)
            for name in names:
                value = given[name][i] if name in given else _zeros(slots[name].field, 1)[0]
                setattr(_holder(reference, name), name[-1], value)
            try:
                getattr(reference, rule)()
                for name in wanted:
                    _keep(results[name], i, getattr(_holder(reference, name), name[-1]), name)
            except Exception as error:
                error.add_note(f"in the reference's {rule}(), for row {row} at clock {clocks[i]}")
                raise
        return results

    def _blank(self, row: int, clock: int, episode_key: tuple[int, int]) -> Reference:
        reference = self._reference()
        reference.state = SimpleNamespace()
        reference.params = SimpleNamespace(**{n: values[row] for n, values in self._params.items()})
        reference.tables = SimpleNamespace(**self._tables)
        reference.constants = SimpleNamespace(**self._constants)
        reference.agents, reference.episode_length = self._layout.agents, self._episode_length
        reference.clock, reference.episode_key = clock, episode_key
        return reference


def _zeros(field: Field, count: int) -> np.ndarray:
    return np.zeros((count, *field.shape), _DTYPES[field.dtype])


def _holder(reference: Reference, name: Key) -> Any:
    return reference.state if name[0] == "state" else reference


def _keep(results: np.ndarray, index: int, value: Any, name: Key) -> None:
    """Stores what the reference computed, unless that would change its meaning."""
    value, shape = np.asarray(value), results.shape[1:]
    if value.size != 1 and value.shape != shape:
        raise ValueError(f"{'.'.join(name)} must have shape {shape}, got {value.shape}")
    results[index] = value if value.shape == shape else value.item()
    if results.dtype == np.int64 and (results[index] != value).any():
        raise ValueError(f"{'.'.join(name)} must hold whole numbers, got {value}")


def _episode_keys(states: TensorDictBase) -> list[tuple[int, int]]:
    books = states["episode"]
    low, high = threefry((books["key"] & MASK).unbind(-1), (books["index"] & MASK, 0))
    return list(zip(low.tolist(), high.tolist(), strict=True))
