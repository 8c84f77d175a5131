"""A single-agent environment as a Stable-Baselines3 `VecEnv`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3.common import vec_env
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from torchrl_warp.adapters.vector_env import VectorEnv

_FINAL_KEYS = ("final_obs", "_final_obs", "final_info", "_final_info")


class VecEnv(vec_env.VecEnv):
    """`torchrl_env` is the environment behind it. Its parameters are the rows' attributes."""

    def __init__(self, envs: VectorEnv) -> None:
        assert envs.autoreset_mode is AutoresetMode.SAME_STEP
        self._envs, self.torchrl_env = envs, envs.torchrl_env
        self._actions: Any = None
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)
        self.metadata["render_fps"] = envs.metadata["render_fps"]

    def reset(self) -> Any:
        observations, info = self._envs.reset(seed=self._seeds[0], options=self._options[0])
        self.reset_infos = self._by_row(info)
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observations, rewards, terminated, truncated, info = self._envs.step(self._actions)
        final = {key: info.pop(key) for key in _FINAL_KEYS if key in info}
        done, infos = terminated | truncated, self._by_row(info)
        for row in np.flatnonzero(done).tolist():
            self.reset_infos[row] = infos[row]
            infos[row] = _of_row(final["final_info"], row) | {
                "terminal_observation": final["final_obs"][row],
                "TimeLimit.truncated": not terminated[row],
            }
        return observations, rewards, done, infos

    def get_images(self) -> Sequence[np.ndarray | None]:
        return self._envs.render() or [None] * self.num_envs

    def close(self) -> None:
        self._envs.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        env, rows = self.torchrl_env, list(self._get_indices(indices))
        if attr_name in env.declared_parameters():
            return env.get_param(attr_name)[rows].tolist()
        owner = self._envs if attr_name == "render_mode" else env
        return [getattr(owner, attr_name)] * len(rows)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        env, rows = self.torchrl_env, list(self._get_indices(indices))
        if attr_name == "episode_length" and len(set(rows)) == self.num_envs:
            env.episode_length = value
        elif attr_name in env.declared_parameters():
            values = env.get_param(attr_name)
            values[rows] = float(value)
            env.set_params({attr_name: values})
        else:
            raise AttributeError(
                f"cannot set {attr_name!r}: the rows have their own "
                f"{', '.join(env.declared_parameters())}, and share episode_length"
            )

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        raise AttributeError(
            f"the rows are not objects with a method {method_name!r}: call it on `torchrl_env`"
        )

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def _by_row(self, info: dict[str, Any]) -> list[dict[str, Any]]:
        return [_of_row(info, row) if info else {} for row in range(self.num_envs)]


def _of_row(info: dict[str, Any], row: int) -> dict[str, Any]:
    """The entries of a Gymnasium info, without its flags."""
    return {name: values[row] for name, values in info.items() if f"_{name}" in info}
