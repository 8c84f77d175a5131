"""The same kernels behind Gymnasium's, PettingZoo's and SB3's interfaces, which are extras."""

import importlib.util
from typing import TYPE_CHECKING, Any

from torchrl_warp.adapters.arrays import ArrayEnv
from torchrl_warp.env.base import Env

if TYPE_CHECKING:
    from torchrl_warp.adapters.aec_env import AECEnv
    from torchrl_warp.adapters.parallel_env import ParallelEnv
    from torchrl_warp.adapters.sb3 import VecEnv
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

    return VectorEnv(ArrayEnv(env, render_mode, num_envs=num_envs, **config), autoreset_mode)


def make_pettingzoo(
    env: str | type[Env], /, *, render_mode: str | None = None, **config: Any
) -> "ParallelEnv | AECEnv":
    """One game as a PettingZoo `ParallelEnv`, or as an `AECEnv` if its players take turns."""
    _require("pettingzoo")
    from torchrl_warp.adapters.aec_env import AECEnv
    from torchrl_warp.adapters.parallel_env import ParallelEnv

    arrays = ArrayEnv(env, render_mode, **config)
    return AECEnv(arrays) if arrays.env.engine.layout.declaration.players else ParallelEnv(arrays)


def make_sb3(
    env: str | type[Env], /, num_envs: int = 1, *, render_mode: str | None = None, **config: Any
) -> "VecEnv":
    """A Stable-Baselines3 `VecEnv` over a single-agent environment."""
    _require("stable_baselines3", extra="sb3")
    from torchrl_warp.adapters.sb3 import VecEnv

    options = {"autoreset_mode": "SameStep", "render_mode": render_mode}
    return VecEnv(make_gymnasium(env, num_envs, **options, **config))


def _require(module: str, extra: str | None = None) -> None:
    if importlib.util.find_spec(module) is None:
        raise ImportError(
            f"{module} is not installed: pip install 'torchrl_warp[{extra or module}]'"
        )
