"""What each of an actor's networks reads and decides, with or without transforms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import unravel_key
from torchrl.data import Bounded, Categorical, MultiCategorical, TensorSpec
from torchrl.envs import EnvBase, TransformedEnv

from torchrl_warp.compat.tree import as_key
from torchrl_warp.core.declaration import (
    Action,
    Continuous,
    Discrete,
    Field,
    Key,
    observation_fields,
)
from torchrl_warp.kernels.layout import Layout
from torchrl_warp.runtime.native_env import native_base

_BOOKKEEPING = ("action_mask", "episode_reward", "is_init", "player", "step_count")


@dataclass(frozen=True)
class Interface:
    prefix: Key
    inputs: tuple[tuple[Key, Field], ...]
    action: Action


def of_layout(layout: Layout) -> tuple[Interface, ...]:
    return tuple(
        Interface(prefix, tuple(observation_fields(group.observation, None).items()), group.action)
        for prefix, group in layout.groups_by_prefix.items()
    )


def fits(interfaces: Sequence[Interface], layout: Layout) -> bool:
    """Whether a row of this layout has all that they read, and takes their actions."""
    groups, shown = layout.groups_by_prefix, {leaf.key: leaf.field for leaf in layout.view}
    return all(
        _choices(each.action) == _choices(groups[each.prefix].action)
        and all(_is_like(field, shown.get((*each.prefix, *key))) for key, field in each.inputs)
        for each in interfaces
    )


def _choices(action: Action) -> object:
    return action if isinstance(action, Discrete) else (action.low, action.high)


def _is_like(field: Field, other: Field | None) -> bool:
    if other is None:
        return False
    return field.shape == other.shape and field.torch_dtype is other.torch_dtype


def of_env(env: EnvBase, in_keys: Iterable[Any] | None = None) -> tuple[Interface, ...]:
    """A key names one group's observation or, without a group's name, that of every group."""
    if native_base(env) is None:
        raise TypeError(f"env must be a torchrl_warp environment, got {type(env).__name__}")
    declared = of_layout(env.engine.layout)
    if in_keys is None and not isinstance(env, TransformedEnv):
        return declared
    keys = None if in_keys is None else [as_key(unravel_key(key)) for key in _listed(in_keys)]
    return tuple(_from_specs(interface, env, keys) for interface in declared)


def _listed(in_keys: Iterable[Any]) -> Iterable[Any]:
    if isinstance(in_keys, tuple) and len(in_keys) > 1 and all(type(k) is str for k in in_keys):
        raise TypeError(f"in_keys={in_keys} could be one nested key or several: give a list")
    return [in_keys] if isinstance(in_keys, str) else in_keys


def _from_specs(declared: Interface, env: EnvBase, wanted: list[Key] | None) -> Interface:
    """By default, the declared observations as transforms leave them or, if one is gone, all that
    there are."""
    prefix, batch_dims = declared.prefix, 1 + len(declared.prefix)
    observed = env.observation_spec[prefix] if prefix else env.observation_spec
    specs = {as_key(key): spec for key, spec in observed.items(True, True)}
    keys = [key for key, _ in declared.inputs]
    if wanted is not None:
        groups = env.group_map
        own = [key for key in wanted if key[0] not in groups or key[:1] == prefix]
        keys = [key[1:] if key[0] in groups else key for key in own]
        if not keys or not specs.keys() >= set(keys):
            who = f"group {prefix[0]!r}" if prefix else "the agent"
            given, known = ([k[0] if len(k) == 1 else k for k in each] for each in (keys, specs))
            raise ValueError(f"in_keys must name some of {known} for {who}, and names {given}")
    elif not all(key in specs for key in keys):
        keys = [key for key in specs if key[-1] not in _BOOKKEEPING and key[0] != "info"]
    action = env.full_action_spec.get((*prefix, "action"), None)
    return Interface(
        prefix,
        tuple((key, _field(specs[key], batch_dims)) for key in keys),
        _action(action, batch_dims, masked=("action_mask",) in specs),
    )


def _field(spec: TensorSpec, batch_dims: int) -> Field:
    narrow = spec.dtype in (torch.bool, torch.uint8, torch.int8)
    dtype = float if spec.dtype.is_floating_point else spec.dtype if narrow else int
    return Field(spec.shape[batch_dims:], dtype)


def _action(spec: TensorSpec | None, batch_dims: int, masked: bool) -> Action:
    first, dims = (0,) * batch_dims, len(getattr(spec, "shape", ())) - batch_dims
    if isinstance(spec, MultiCategorical) and dims == 1 and spec.shape[-1] > 1:
        return Discrete(*spec.nvec[first].tolist(), masked=masked)
    if isinstance(spec, Categorical) and dims == 0:
        return Discrete(spec.n, masked=masked)
    if isinstance(spec, Bounded) and dims == 1:
        return Continuous(spec.low[first].tolist(), spec.high[first].tolist())
    raise ValueError(
        f"MLPActor writes 'action' as one choice, several choices or a bounded vector, but the "
        f"transforms ask for {spec}. Give them a policy of your own"
    )
