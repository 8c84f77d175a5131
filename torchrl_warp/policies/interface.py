"""What each of an actor's networks reads and decides, with or without transforms."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torchrl.data import Bounded, Categorical, MultiCategorical, TensorSpec
from torchrl.envs import EnvBase, TransformedEnv

from torchrl_warp.core.declaration import (
    Action,
    Continuous,
    Discrete,
    Field,
    Key,
    observation_fields,
)
from torchrl_warp.kernels.layout import Layout

_BOOKKEEPING = ("action_mask", "episode_reward", "is_init", "step_count")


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
    """Whether there is one for each group, and a row of this layout has all that it reads."""
    groups, shown = layout.groups_by_prefix, {leaf.key: leaf.field for leaf in layout.view}
    return [each.prefix for each in interfaces] == list(groups) and all(
        _choices(each.action) == _choices(groups[each.prefix].action)
        and all(_is_like(field, shown.get((*each.prefix, *key))) for key, field in each.inputs)
        for each in interfaces
    )


def _choices(action: Action) -> object:
    return action if isinstance(action, Discrete) else (action.low, action.high)


def _is_like(field: Field, other: Field | None) -> bool:
    return other is not None and (field.shape, field.torch_dtype) == (
        other.shape,
        other.torch_dtype,
    )


def of_env(env: EnvBase) -> tuple[Interface, ...]:
    declared = of_layout(env.engine.layout)
    if not isinstance(env, TransformedEnv):
        return declared
    return tuple(_transformed(interface, env) for interface in declared)


def _transformed(declared: Interface, env: TransformedEnv) -> Interface:
    """The declared observations as transforms leave them or, if one is gone, all that there are."""
    prefix, batch_dims = declared.prefix, 1 + len(declared.prefix)
    observed = env.observation_spec[prefix] if prefix else env.observation_spec
    specs = {k if isinstance(k, tuple) else (k,): v for k, v in observed.items(True, True)}
    keys = [key for key, _ in declared.inputs]
    if not all(key in specs for key in keys):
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
