"""What PettingZoo's two interfaces have in common."""

import numpy as np
from gymnasium import Space

from torchrl_warp.adapters.arrays import ArrayEnv, Arrays


class OneGame:
    """`torchrl_env` is the environment behind it, for its parameters and state."""

    def __init__(self, arrays: ArrayEnv) -> None:
        env = arrays.env
        if env.num_envs != 1:
            raise ValueError(
                f"a PettingZoo environment is one game, so num_envs must be 1, got {env.num_envs}"
            )
        self.torchrl_env, self.render_mode = env, arrays.render_mode
        self._arrays, self.np_random = arrays, np.random.default_rng(env.seed)
        self.metadata = {**arrays.metadata, "name": type(env).__name__}
        self.observation_spaces: dict[str, Space] = {}
        self.action_spaces: dict[str, Space] = {}
        self.agents: list[str] = []
        self._seen: Arrays = {}

    def observation_space(self, agent: str) -> Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space:
        return self.action_spaces[agent]

    def render(self) -> np.ndarray | None:
        return self.torchrl_env.render(tile=False)[0] if self.render_mode else None

    def close(self) -> None:
        self.torchrl_env.close(raise_if_closed=False)

    def _begin(self, seed: int | None) -> None:
        if (seed := self._arrays.seed(seed)) is not None:
            self.np_random = np.random.default_rng(seed)
            # As with PettingZoo's own games: its tutorials seed one, and then vectorise copies.
            self._arrays.unshared_seed = seed
        self._seen = self._arrays.reset()

    def _require_reset(self) -> None:
        if not self._seen:
            raise RuntimeError("call reset() first")
