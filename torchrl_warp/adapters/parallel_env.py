"""One game of a multi-agent environment as a PettingZoo `ParallelEnv`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pettingzoo

from torchrl_warp.adapters.arrays import ArrayEnv
from torchrl_warp.adapters.one_game import OneGame
from torchrl_warp.adapters.spaces import Observations, action_space
from torchrl_warp.core import checks
from torchrl_warp.core.declaration import Discrete, observation_fields

ByAgent = dict[str, Any]


class ParallelEnv(OneGame, pettingzoo.ParallelEnv):
    """An agent whose "alive" turns false is terminated, and is out for the rest of the episode."""

    def __init__(self, arrays: ArrayEnv) -> None:
        env = arrays.env
        declaration, name = env.engine.layout.declaration, type(env).__name__
        if not declaration.groups:
            raise ValueError(f"{name} has a single agent: use tw.make_gymnasium")
        super().__init__(arrays)
        self._places: dict[str, tuple[str, int]] = {}
        self._observations: dict[str, Observations] = {}
        for group, agents in env.group_map.items():
            declared = declaration.groups[group]
            fields = observation_fields(declared.observation, declared.action)
            fields.pop(("alive",), None)
            self._observations[group] = Observations(fields, (group,), declared.action)
            for index, agent in enumerate(agents):
                self._places[agent] = group, index
                self.observation_spaces[agent] = self._observations[group].space()
                self.action_spaces[agent] = action_space(declared.action)
        self.possible_agents = list(self._places)
        self._whole_game = Observations(observation_fields(declaration.observation, None))
        if declaration.observation:
            self.state_space = self._whole_game.space()

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        self._begin(seed)
        self.agents = [agent for agent in self.possible_agents if self._is_alive(agent)]
        return {agent: self._observe(agent) for agent in self.agents}, self._infos()

    def step(self, actions: Mapping[str, Any]) -> tuple[ByAgent, ...]:  # type: ignore[override]
        """Takes an action from every agent in `agents`. Those of the others are ignored."""
        self._require_reset()
        if not isinstance(actions, Mapping):
            raise TypeError(
                f"actions must be a dict by agent, like {{{self.possible_agents[0]!r}: ...}}, "
                f"got {type(actions).__name__}"
            )
        checks.known(str(self), "agent", actions, self.possible_agents)
        agents = self.agents
        if not agents:
            return {}, {}, {}, {}, {}
        seen = self._seen = self._arrays.step(self._by_group(actions))
        over, out_of_time = seen["terminated",].item(), seen["truncated",].item()
        observations = {agent: self._observe(agent) for agent in agents}
        rewards = {agent: self._own(agent, "reward") for agent in agents}
        terminated = {agent: over or not self._is_alive(agent) for agent in agents}
        infos = self._infos()
        self.agents = [agent for agent in agents if not (terminated[agent] or out_of_time)]
        return observations, rewards, terminated, dict.fromkeys(agents, out_of_time), infos

    def state(self) -> Any:
        """The observation of the whole game, if the environment declares one."""
        if not hasattr(self, "state_space"):
            return super().state()
        self._require_reset()
        return self._whole_game.read(self._seen, 0)

    def _by_group(self, actions: Mapping[str, Any]) -> list[np.ndarray]:
        # As floats, so that a fraction where a choice belongs can be refused.
        leaves = self.torchrl_env.engine.layout.actions
        joined = {leaf.key[0]: np.zeros((1, *leaf.shape)) for leaf in leaves}
        for agent in self.agents:
            if actions.get(agent) is None:
                raise ValueError(f"the action of {agent} is missing")
            group, index = self._places[agent]
            action = checks.tensor(f"the action of {agent}", actions[agent])
            shape = joined[group].shape[2:]
            if action.squeeze().shape != np.empty(shape).squeeze().shape:
                got = tuple(action.shape)
                raise ValueError(f"the action of {agent} must have shape {shape}, got {got}")
            joined[group][0, index] = action.reshape(shape).double().numpy(force=True)
        for group, values in joined.items():
            self._check_values(group, values[0])
        return list(joined.values())

    def _check_values(self, group: str, values: np.ndarray) -> None:
        """The kernel checks them too, but can name only the group."""
        action = self.torchrl_env.engine.layout.declaration.groups[group].action
        if isinstance(action, Discrete):
            fits = (values >= 0) & (values < action.sizes) & (values == values.round())
        else:
            fits = ~np.isnan(values)
        if not fits.all():
            index = np.argwhere(~fits)[0, 0]
            agent = self.torchrl_env.group_map[group][index]
            raise ValueError(
                f"the action of {agent} must be in {self.action_spaces[agent]}, got {values[index]}"
            )

    def _observe(self, agent: str) -> Any:
        group, index = self._places[agent]
        return self._observations[group].read(self._seen, 0, index)

    def _own(self, agent: str, name: str) -> Any:
        group, index = self._places[agent]
        return self._seen[group, name][0, index].item()

    def _is_alive(self, agent: str) -> bool:
        group, _ = self._places[agent]
        return (group, "alive") not in self._seen or bool(self._own(agent, "alive"))

    def _infos(self) -> ByAgent:
        """Each agent's own info, beside that of the whole game."""
        declaration, seen, infos = self.torchrl_env.engine.layout.declaration, self._seen, {}
        shared = {name: seen["info", name][0] for name in declaration.info}
        for agent in self.agents:
            group, index = self._places[agent]
            names = declaration.groups[group].info
            infos[agent] = shared | {name: seen[group, "info", name][0, index] for name in names}
        return infos
