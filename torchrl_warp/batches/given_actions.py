"""Reads the `actions` of a rollout, in any container."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from tensordict import TensorDictBase

from torchrl_warp.batches.batch import KernelActions
from torchrl_warp.compat.internals import Policy
from torchrl_warp.compat.tree import find
from torchrl_warp.runtime import inputs
from torchrl_warp.runtime.engine import ActionSource

if TYPE_CHECKING:
    from torchrl_warp.env.base import Env


def read(
    env: "Env", actions: Iterable[Any], limit: int
) -> tuple[int, Policy, KernelActions | None]:
    """The number of steps, a policy that plays them, and how a kernel can do so instead."""
    if not hasattr(actions, "__len__"):  # an iterator may be endless, or look at the environment
        return limit, _replay(env, actions), None
    if isinstance(actions, TensorDictBase) and actions.names[1:] == ["time"]:
        actions = actions.transpose(0, 1)  # a recorded batch, whose items would be its rows
    stacked = _stack_actions(env, actions, limit)
    return (
        stacked[0].shape[1],
        _replay(env, _by_step(env, stacked)),
        KernelActions(ActionSource.GIVEN, stacked),
    )


def _group_actions(env: "Env", item: Any) -> Sequence[Any]:
    """One step's actions, by group."""
    leaves = env.engine.layout.actions
    if isinstance(item, Mapping):
        return [find(item, leaf.key) for leaf in leaves]
    if len(leaves) > 1:
        keys = ", ".join(map(inputs.display, leaves))
        raise ValueError(f"each item of `actions` must be a TensorDict with {keys}")
    return [item]


def _stack_actions(env: "Env", actions: Any, limit: int) -> list[torch.Tensor]:
    """Each group's actions as one new `[rows, steps, ...]` tensor."""
    leaves, rows, steps = env.engine.layout.actions, env.num_envs, min(len(actions), limit)
    if steps == 0:
        raise ValueError("`actions` is empty")
    if isinstance(actions, Mapping) and not isinstance(actions, TensorDictBase):
        raise TypeError("`actions` must have one item per step, which a dict does not")
    if isinstance(actions, torch.Tensor | TensorDictBase):
        pairs = zip(leaves, _group_actions(env, actions[:steps]), strict=True)
        by_time = [inputs.action(leaf, value, (steps, rows), env.device) for leaf, value in pairs]
        return [
            each.transpose(0, 1).clone(memory_format=torch.contiguous_format) for each in by_time
        ]
    items = [_group_actions(env, item) for item in itertools.islice(actions, steps)]
    return [
        torch.stack([inputs.action(leaf, item[g], (rows,), env.device) for item in items], 1)
        for g, leaf in enumerate(leaves)
    ]


def _by_step(env: "Env", stacked: Sequence[torch.Tensor]) -> Iterable[TensorDictBase]:
    for step in range(stacked[0].shape[1]):
        yield env.action_tree.build([each[:, step] for each in stacked])


def _replay(env: "Env", actions: Iterable[Any]) -> Policy:
    items, leaves = iter(actions), env.engine.layout.actions

    def act(tensordict: TensorDictBase) -> TensorDictBase:
        if (item := next(items, None)) is None:
            raise ValueError("`actions` ran out before max_steps")
        for leaf, value in zip(leaves, _group_actions(env, item), strict=True):
            tensordict.set(leaf.key, inputs.action(leaf, value, (env.num_envs,), env.device))
        return tensordict

    return act
