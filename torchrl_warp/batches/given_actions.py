"""Reads the `actions` of a rollout, in any container."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from tensordict import TensorDictBase

from torchrl_warp.batches.in_kernel import KernelActions
from torchrl_warp.compat.envs import Policy
from torchrl_warp.compat.tree import find
from torchrl_warp.runtime import inputs
from torchrl_warp.runtime.engine import ActionSource, Engine
from torchrl_warp.runtime.stepper import Stepper


def read(
    stepper: Stepper, actions: Iterable[Any], limit: int
) -> tuple[int, Policy, KernelActions | None]:
    """The number of steps, a policy that plays them, and how a kernel can do so instead."""
    engine = stepper.engine
    if not hasattr(actions, "__len__"):  # an iterator may be endless, or look at the environment
        return limit, _replay(engine, actions), None
    if isinstance(actions, TensorDictBase) and actions.names[1:] == ["time"]:
        actions = actions.transpose(0, 1)  # a recorded batch, whose items would be its rows
    stacked = _stack_actions(engine, actions, limit)
    steps = stacked[0].shape[1]
    by_step = (stepper.action_tree.build([each[:, t] for each in stacked]) for t in range(steps))
    return steps, _replay(engine, by_step), KernelActions(ActionSource.GIVEN, stacked)


def _group_actions(engine: Engine, item: Any) -> Sequence[Any]:
    """One step's actions, by group."""
    leaves = engine.layout.actions
    if isinstance(item, Mapping):
        return [find(item, leaf.key) for leaf in leaves]
    if len(leaves) > 1:
        keys = ", ".join(map(inputs.display, leaves))
        raise ValueError(f"each item of `actions` must be a TensorDict with {keys}")
    return [item]


def _stack_actions(engine: Engine, actions: Any, limit: int) -> list[torch.Tensor]:
    """Each group's actions as one new `[rows, steps, ...]` tensor."""
    leaves, rows, steps = engine.layout.actions, engine.rows, min(len(actions), limit)
    if steps == 0:
        raise ValueError("`actions` is empty")
    if isinstance(actions, Mapping) and not isinstance(actions, TensorDictBase):
        raise TypeError("`actions` must have one item per step, which a dict does not")
    if isinstance(actions, torch.Tensor | TensorDictBase):
        pairs = zip(leaves, _group_actions(engine, actions[:steps]), strict=True)
        by_time = [
            inputs.action(leaf, value, (steps, rows), engine.device) for leaf, value in pairs
        ]
        return [
            each.transpose(0, 1).clone(memory_format=torch.contiguous_format) for each in by_time
        ]
    items = [_group_actions(engine, item) for item in itertools.islice(actions, steps)]
    return [
        torch.stack([inputs.action(leaf, item[g], (rows,), engine.device) for item in items], 1)
        for g, leaf in enumerate(leaves)
    ]


def _replay(engine: Engine, actions: Iterable[Any]) -> Policy:
    items, leaves = iter(actions), engine.layout.actions

    def act(tensordict: TensorDictBase) -> TensorDictBase:
        if (item := next(items, None)) is None:
            raise ValueError("`actions` ran out before max_steps")
        for leaf, value in zip(leaves, _group_actions(engine, item), strict=True):
            tensordict.set(leaf.key, inputs.action(leaf, value, (engine.rows,), engine.device))
        return tensordict

    return act
