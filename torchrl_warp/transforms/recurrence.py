"""Gives a recurrent policy the transforms that carry its memory."""

from typing import Any

from torch import nn
from torchrl.envs import Compose, EnvBase, InitTracker, Transform, TransformedEnv
from torchrl.modules.utils import get_primers_from_module

from torchrl_warp.compat.tree import as_key


def missing_transforms(env: EnvBase, policy: Any) -> list[Transform]:
    """Without its primer, such a policy would start from an empty memory at every step."""
    is_recurrent = isinstance(policy, nn.Module) and any(
        hasattr(type(module), "make_tensordict_primer") for module in policy.modules()
    )
    found = get_primers_from_module(policy, warn=False, strict=False) if is_recurrent else None
    if found is None:
        return []
    shown = set(env.observation_spec.keys(True, True))
    primers = found.transforms if isinstance(found, Compose) else [found]
    missing = [each.clone() for each in primers if not set(each.primers.keys(True, True)) <= shown]
    has_flag = any(as_key(key)[-1] == "is_init" for key in shown)
    return missing if has_flag else [InitTracker(), *missing]


def with_memory(env: EnvBase, policy: Any) -> EnvBase:
    """`env` itself if it lacks nothing. Otherwise a wrapper, which leaves `env` as it is."""
    missing = missing_transforms(env, policy)
    return TransformedEnv(env, Compose(*missing), auto_unwrap=False) if missing else env
