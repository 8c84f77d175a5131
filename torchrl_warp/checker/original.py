"""The implementation that an environment was ported from, as the checker plays it."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from torchrl_warp.core import checks
from torchrl_warp.core.declaration import Field
from torchrl_warp.core.reference import Random
from torchrl_warp.env.base import Env

ReadState = Callable[[Any], Mapping[str, Any]]


class Original:
    """One game of another implementation. Gymnasium's and PettingZoo's need no subclass.

    With groups, actions, observations and rewards are dicts by agent name, which may leave out
    agents that have left. With players, the reward has an entry for each, and the state has
    "player". An observation is an array, or a dict of some of the declared ones.
    """

    takes_masked_actions: ClassVar[bool] = False
    """Whether the checker may also play actions that the mask forbids."""

    random: Callable[..., Random]
    """During `step`, `random(stream=0)` gives the draws that the kernel makes in that step."""

    def reset(self, seed: int) -> Any:
        """Begins an episode, and returns its first observation."""
        raise NotImplementedError(f"{type(self).__name__} must define reset()")

    def step(self, action: Any) -> tuple[Any, Any, bool, bool]:
        """Returns the observation, the reward, and whether the game terminated or was truncated."""
        raise NotImplementedError(f"{type(self).__name__} must define step()")

    def state(self) -> Mapping[str, Any]:
        """The game's state, as some or all of the environment's state fields."""
        return {}


@dataclass(frozen=True)
class OriginalMaker:
    """The `original` and `read_state` of `check_consistency`."""

    make: Callable[..., Any]
    read_state: ReadState | None

    @classmethod
    def of(cls, original: Any, read_state: ReadState | None) -> "OriginalMaker":
        if read_state is not None and not callable(read_state):
            raise TypeError(f"read_state must be a function, got {read_state!r:.80}")
        if not isinstance(original, type) and hasattr(original, "step"):
            return cls(lambda: copy.deepcopy(original), read_state)
        if not callable(original):
            raise TypeError(f"original must be an environment or make one, got {original!r:.80}")
        return cls(original, read_state)

    def arguments(self, env: Env, config: Mapping[str, Any], row: int) -> dict[str, Any]:
        """What `config` says about the rules of one row."""
        arguments = {name: config[name] for name in config if name in env.config}
        for name in config.keys() & env.declared_parameters().keys():
            values = np.asarray(checks.tensor(name, config[name]).cpu()).flatten()
            arguments[name] = values[row if len(values) > 1 else 0].item()
        if "episode_length" in inspect.signature(self.make).parameters:
            arguments["episode_length"] = env.episode_length
        return arguments

    def refusal(self, env: Env, config: Mapping[str, Any]) -> str | None:
        """Why there is no original for this configuration, if so."""
        if env.reset_pool is not None:
            return "it has no reset pool"
        try:
            inspect.signature(self.make).bind(**self.arguments(env, config, 0))
        except TypeError as error:
            return f"making it {error}"
        return None

    def __call__(self, env: Env, config: Mapping[str, Any], row: int) -> Original:
        game = self.make(**self.arguments(env, config, row))
        if isinstance(game, Original):
            if self.read_state is not None:
                raise TypeError("a tw.Original has its own state(), so it takes no read_state")
            return game
        if hasattr(game, "agent_iter") and env.engine.layout.declaration.players:
            return _Turns(game, self.read_state)
        if hasattr(game, "possible_agents"):
            return _PettingZoo(game, self.read_state, env)
        if hasattr(game, "num_envs") or not hasattr(game, "unwrapped"):
            raise TypeError(
                "the original must be one Gymnasium or PettingZoo environment, or a tw.Original, "
                f"got {game!r:.80}"
            )
        return _Gymnasium(game, self.read_state)


class _Gymnasium(Original):
    def __init__(self, game: Any, read_state: ReadState | None) -> None:
        self._game, self._read_state = game, read_state

    def reset(self, seed: int) -> Any:
        return self._game.reset(seed=seed)[0]

    def step(self, action: Any) -> tuple[Any, Any, bool, bool]:
        return self._step_with_our_draws(action)[:4]

    def _step_with_our_draws(self, action: Any) -> Any:
        inner = self._game.unwrapped
        own, inner.np_random = getattr(inner, "np_random", None), _Generator(self.random())
        try:
            return self._game.step(action)
        finally:
            inner.np_random = own

    def state(self) -> Mapping[str, Any]:
        return self._read_state(self._game.unwrapped) if self._read_state else {}


class _PettingZoo(_Gymnasium):
    def __init__(self, game: Any, read_state: ReadState | None, env: Env) -> None:
        if hasattr(game, "agent_iter"):
            from pettingzoo.utils import aec_to_parallel

            game = aec_to_parallel(game)
        super().__init__(game, read_state)
        theirs = game.possible_agents
        ours = [agent for agents in env.group_map.values() for agent in agents]
        if len(ours) != len(theirs):
            raise ValueError(f"the original has the agents {theirs}, and the environment {ours}")
        self._names = dict(zip(theirs, theirs if set(theirs) == set(ours) else ours, strict=True))
        whole_game = env.engine.layout.declaration.observation
        self._shows_state = isinstance(whole_game, Field) and hasattr(game, "state_space")

    def reset(self, seed: int) -> Any:
        return self._observed(super().reset(seed))

    def step(self, action: Any) -> tuple[Any, Any, bool, bool]:
        outcome: Sequence[Any] = super().step(
            {a: action[self._names[a]] for a in self._game.agents}
        )
        observations, rewards, terminated, truncated = outcome
        ends = all(terminated.values()), any(truncated.values())
        return self._observed(observations), self._renamed(rewards), *ends

    def _observed(self, by_agent: Mapping[Any, Any]) -> dict[str, Any]:
        whole_game = {"observation": self._game.state()} if self._shows_state else {}
        return self._renamed(by_agent) | whole_game

    def _renamed(self, by_agent: Mapping[Any, Any]) -> dict[str, Any]:
        return {self._names[agent]: value for agent, value in by_agent.items()}


class _Turns(_Gymnasium):
    """A PettingZoo AEC game, whose agents are the players in order."""

    def reset(self, seed: int) -> Any:
        self._game.reset(seed=seed)
        return self._game.last()[0]

    def step(self, action: Any) -> tuple[Any, Any, bool, bool]:
        game = self._game
        self._step_with_our_draws(action)
        rewards = [game.rewards.get(agent, 0) for agent in game.possible_agents]
        ends = all(game.terminations.values()), any(game.truncations.values())
        # Whose view a finished game shows, and with which mask, is no part of its rules.
        return {} if any(ends) else game.last()[0], rewards, *ends

    def state(self) -> Mapping[str, Any]:
        game = self._game
        if game.terminations[game.agent_selection] or game.truncations[game.agent_selection]:
            return super().state()
        return {"player": game.possible_agents.index(game.agent_selection), **super().state()}


class _Generator:
    """The kernel's draws, behind the common methods of NumPy's `Generator`."""

    def __init__(self, draws: Random) -> None:
        self._draws = draws

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"the checker cannot turn np_random.{name} into the kernel's draws: "
            "subclass tw.Original, and use its `random`"
        )

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return _each(lambda a, b: float(self._draws.uniform(a, b)), size, low, high)

    def random(self, size: Any = None) -> Any:
        return self.uniform(size=size)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return _each(lambda mean, spread: mean + spread * self._draws.normal(), size, loc, scale)

    def standard_normal(self, size: Any = None) -> Any:
        return self.normal(size=size)

    def integers(self, low: Any, high: Any = None, size: Any = None) -> Any:
        bounds = (0, low) if high is None else (low, high)
        return _each(lambda a, b: a + self._draws.integer(b - a), size, *bounds)

    def choice(self, options: Any, size: Any = None) -> Any:
        options = np.arange(options) if np.ndim(options) == 0 else np.asarray(options)
        return options[self.integers(len(options), size=size)]


def _each(draw: Callable[..., Any], size: Any, *arguments: Any) -> Any:
    """One draw for each element, in row-major order."""
    elements = np.broadcast(np.empty(() if size is None else size), *arguments)
    return np.reshape([draw(*each) for _, *each in elements], elements.shape)[()]
