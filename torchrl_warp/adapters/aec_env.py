"""One game whose players take turns, as a PettingZoo `AECEnv`."""

from typing import Any

import numpy as np
import pettingzoo

from torchrl_warp.adapters.arrays import ArrayEnv, Arrays
from torchrl_warp.adapters.one_game import OneGame
from torchrl_warp.adapters.spaces import Observations, action_space
from torchrl_warp.core import checks
from torchrl_warp.core.declaration import Field, observation_fields


class AECEnv(OneGame, pettingzoo.AECEnv):
    """The rules show only the view of the player to move, which may hold its secrets. So any other
    agent observes what it saw at its last turn, with no action allowed."""

    def __init__(self, arrays: ArrayEnv) -> None:
        super().__init__(arrays)
        declaration = arrays.env.engine.layout.declaration
        assert declaration.players
        assert declaration.action
        self._fields = observation_fields(declaration.observation, declaration.action)
        self._observations = Observations(self._fields, action=declaration.action)
        self._info_names = list(declaration.info)
        self.metadata["is_parallelizable"] = False
        self.possible_agents = [f"player_{index}" for index in range(declaration.players)]
        for agent in self.possible_agents:
            self.observation_spaces[agent] = self._observations.space()
            self.action_spaces[agent] = action_space(declaration.action)

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        self._begin(seed)
        self.agents = self.possible_agents.copy()
        blank = {key: _blank(field) for key, field in self._fields.items()}
        self._views: dict[str, Arrays] = dict.fromkeys(self.agents, blank)
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = self.rewards.copy()
        self._skip_agent_selection = None
        self._pass_turn()

    def step(self, action: Any) -> None:
        self._require_reset()
        if not self.agents:
            raise RuntimeError("the game is over: call reset()")
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            return self._was_dead_step(action)
        self._seen = self._arrays.step([checks.tensor(f"the action of {agent}", action)[None]])
        self.rewards = dict(zip(self.agents, self._seen["reward",][0].tolist(), strict=True))
        self._cumulative_rewards[agent] = 0.0
        self._accumulate_rewards()
        self._pass_turn()

    def observe(self, agent: str) -> Any:
        self._require_reset()
        view = {key: self._views[agent][key].copy() for key in self._fields}
        if ("action_mask",) in view and self._views[agent] is not self._seen:
            view["action_mask",][:] = False
        return self._observations.read(view, 0)

    def _pass_turn(self) -> None:
        seen, agents = self._seen, self.agents
        self.agent_selection = agents[seen["player",].item()]
        self._views[self.agent_selection] = seen
        self.terminations = dict.fromkeys(agents, seen["terminated",].item())
        self.truncations = dict.fromkeys(agents, seen["truncated",].item())
        self.infos = {a: {name: seen["info", name][0] for name in self._info_names} for a in agents}


def _blank(field: Field) -> np.ndarray:
    """Zeros, or the nearest that the field's bounds allow."""
    nearest = max(field.low or 0, 0) + min(field.high or 0, 0)
    return np.full((1, *field.shape), nearest, field.numpy_dtype)
