"""States as the checker holds them: with a uint64 as an int64, which torch can mask and compare."""

import torch
from tensordict import TensorDictBase

from torchrl_warp.core.threefry import MASK, threefry
from torchrl_warp.env.base import Env


def state_of(env: Env) -> TensorDictBase:
    return held(env.get_state())


def held(state: TensorDictBase) -> TensorDictBase:
    return state.apply(lambda v: v.view(torch.int64) if v.dtype is torch.uint64 else v)


def declared(env: Env, state: TensorDictBase) -> TensorDictBase:
    """The inverse of `held`. It shares the memory."""
    result = state.copy()
    for name, field in env.engine.layout.declaration.state.items():
        if field.torch_dtype is torch.uint64:
            result[name] = state[name].view(torch.uint64)
    return result


def episode_keys(states: TensorDictBase) -> list[tuple[int, int]]:
    """What the draws of each of `[n]` states' episodes are keyed by."""
    counters = states["episode"]
    low, high = threefry((counters["key"] & MASK).unbind(-1), (counters["index"] & MASK, 0))
    return list(zip(low.tolist(), high.tolist(), strict=True))
