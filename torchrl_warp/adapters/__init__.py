"""The same kernels behind PettingZoo's and Gymnasium's interfaces, which are optional extras."""

import importlib.util
from typing import TYPE_CHECKING, Any

from torchrl_warp import registry
from torchrl_warp.env.base import Env

if TYPE_CHECKING:
    from torchrl_warp.adapters.parallel_env import ParallelEnv
    from torchrl_warp.adapters.vector_env import VectorEnv


def make_gymnasium(
    env: str | type[Env],
    /,
    num_envs: int = 1,
    *,
    autoreset_mode: Any = "NextStep",
    render_mode: str | None = None,
    **config: Any,
) -> "VectorEnv":
    """A Gymnasium `VectorEnv` over a single-agent environment.

    `autoreset_mode` is a `gymnasium.vector.AutoresetMode`, or the value of one. `config` goes to
    the environment's constructor.
    """
    _require("gymnasium")
    if "max_episode_steps" in config:
        raise TypeError("the time limit is `episode_length` here, not `max_episode_steps`")
    from torchrl_warp.adapters.vector_env import VectorEnv

    return VectorEnv(registry.make(env, num_envs, **config), autoreset_mode, render_mode)


def make_pettingzoo(
    env: str | type[Env], /, *, render_mode: str | None = None, **config: Any
) -> "ParallelEnv":
    """A PettingZoo `ParallelEnv` over one game of a multi-agent environment."""
    _require("pettingzoo")
    from torchrl_warp.adapters.parallel_env import ParallelEnv

    return ParallelEnv(registry.make(env, **config), render_mode)


def _require(extra: str) -> None:
    if importlib.util.find_spec(extra) is None:
        raise ImportError(f"{extra} is not installed: pip install 'torchrl_warp[{extra}]'")
