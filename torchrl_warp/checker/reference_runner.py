"""Calls an environment's one-row reference on batches of states."""

from collections.abc import Mapping

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase

from torchrl_warp.checker.states import episode_keys
from torchrl_warp.core.declaration import Field, Key
from torchrl_warp.core.reference import Random, Reference
from torchrl_warp.core.threefry import MASK
from torchrl_warp.env.base import Env
from torchrl_warp.kernels.layout import Leaf
from torchrl_warp.python_rules.plain_row import PlainRow

_POOL_DRAWER = 2  # `Drawer::kPool` in csrc/engine/random.h

Arrays = dict[Key, np.ndarray]


class ReferenceRunner:
    """Each method takes `[n]` states, as from `get_state`, and the row that each belongs to."""

    def __init__(self, env: Env, reference: type[Reference] | None = None) -> None:
        """`reference` is by default the environment's own."""
        reference = reference or env.reference
        assert reference is not None
        self._reference, self._layout = reference, env.engine.layout
        self._row = PlainRow(self._layout, env.episode_length)
        self._state = self._row.state
        self._pool = None if env.reset_pool is None else env.reset_pool.cpu()
        self._params = {name: values.cpu().numpy() for name, values in env.params.items()}

    def reset(self, states: TensorDictBase, rows: torch.Tensor) -> TensorDictBase:
        """The named fields that the episodes of `states` start with."""
        if self._pool is not None:
            keys = [(low + _POOL_DRAWER & MASK, high) for low, high in episode_keys(states)]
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
        shown = [leaf.slot for leaf in self._layout.observations]
        results = self._call("observe", states, rows, inputs, list(dict.fromkeys(shown)))
        observations = {}
        for leaf in self._layout.observations:
            in_group = leaf.key[:1] in self._layout.groups_by_prefix
            values = results[leaf.slot]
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
        for leaf in layout.actions:
            self._part(joined, leaf)[:] = (
                actions[leaf.key].numpy().reshape(len(actions), leaf.agents, -1)
            )
        self._row.clip(joined.reshape(len(actions), layout.agents, -1))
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
        results = {key: _zeros(self._layout.slots[key].field, len(rows)) for key in wanted}
        clocks = states["episode", "clock"].tolist()
        for i, (row, key) in enumerate(zip(rows.tolist(), episode_keys(states), strict=True)):
            reference = self._reference()
            params = {name: values[row] for name, values in self._params.items()}
            given = {name: values[i] for name, values in inputs.items()}
            self._row.fill(reference, params, clocks[i], key, given)
            try:
                getattr(reference, rule)()
                for name in wanted:
                    results[name][i] = self._row.read(reference, name)
            except Exception as error:
                error.add_note(f"in the reference's {rule}(), for row {row} at clock {clocks[i]}")
                raise
        return results


def _zeros(field: Field, count: int) -> np.ndarray:
    return np.zeros((count, *field.shape), field.numpy_dtype)
