"""What the scenarios declare alike: agents, landmarks, actions and the limits of sight."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from PIL import ImageColor

import torchrl_warp as tw
from torchrl_warp import colours

from .drawing import draw
from .physics import MOVES

MAX_COUNT = 256  # of each kind of agent or landmark


@dataclass(frozen=True)
class Bodies:
    """Discs that are alike. Those that are `solid` push each other apart."""

    count: int
    radius: float = 0.05
    colour: str = colours.MUTED
    solid: bool = False


@dataclass(frozen=True, kw_only=True)
class Agents(Bodies):
    """A group, each of which observes `sees` numbers, and may say one of `words` at each step."""

    sees: int
    moves: bool = True
    words: int = 0

    def group(self, continuous: bool) -> tw.Group:
        action: tw.Discrete | tw.Continuous
        if continuous:
            action = tw.Continuous(0, 1, MOVES * self.moves + self.words)
        else:
            action = tw.Discrete((MOVES if self.moves else 1) * max(self.words, 1))
        return tw.Group(self.count, tw.Field(self.sees), action)


class Sight:
    """How many other agents and landmarks an agent sees, and how far. Zero stands for no limit."""

    def __init__(
        self, agents: Any = None, landmarks: Any = None, radius: Any = None, mode: str = "compact"
    ) -> None:
        if mode not in ("compact", "masked"):
            raise ValueError(f"knn_mode must be 'compact' or 'masked', got {mode!r}")
        self.compact = mode == "compact"
        self.agent_limit = 0 if agents is None else count("num_agent_neighbors", agents)
        self.landmark_limit = 0 if landmarks is None else count("num_landmark_neighbors", landmarks)
        self.reach = 0.0 if radius is None else tw.Field(low=1e-9).checked("radius", radius).item()
        self.sorts_agents = self.compact and bool(self.agent_limit or self.reach)
        self.sorts_landmarks = self.compact and bool(self.landmark_limit or self.reach)

    def agents(self, others: int) -> int:
        """The slots of an observation that these agents take."""
        return self.compact * self.agent_limit or others

    def landmarks(self, total: int) -> int:
        return self.compact * self.landmark_limit or total


def count(name: str, value: Any, least: int = 1) -> int:
    return tw.checks.integer(name, value, least, MAX_COUNT)


class World(tw.PythonEnv):
    """The base of the scenarios. `max_cycles` is mpe2's name for `episode_length`."""

    default_episode_length = 25
    drawing = staticmethod(draw)

    def __init__(self, num_envs: int = 1, *, max_cycles: int | None = None, **arguments: Any):
        if max_cycles is not None:
            if arguments.get("episode_length") is not None:
                raise ValueError("give max_cycles or episode_length, not both")
            arguments["episode_length"] = tw.checks.integer("max_cycles", max_cycles, 1)
        super().__init__(num_envs, **arguments)


def declaration(
    groups: Mapping[str, Agents],
    landmarks: Sequence[Bodies],
    continuous_actions: bool,
    sight: Sight | None = None,
    state: Mapping[str, tw.Field] | None = None,
    scratch: Mapping[str, tw.Field] | None = None,
    **constants: int,
) -> tw.Declaration:
    """Bodies are numbered through the groups, and then the landmarks. Those that are solid must
    come first, as must the agents that speak, and those that stand still."""
    continuous = tw.checks.flag("continuous_actions", continuous_actions)
    agents = [group for group in groups.values() for _ in range(group.count)]
    bodies = agents + [kind for kind in landmarks for _ in range(kind.count)]
    speakers = sum(agent.words > 0 for agent in agents)
    return tw.Declaration(
        state={
            "position": tw.Field((len(bodies), 2)),
            "velocity": tw.Field((len(agents), 2)),
            **({"message": tw.Field((speakers, agents[0].words), float, 0, 1)} if speakers else {}),
            **(state or {}),
        },
        scratch={"force": tw.Field((len(bodies), 2)), **(scratch or {})},
        groups={name: group.group(continuous) for name, group in groups.items() if group.count},
        constants={
            "continuous": continuous,
            "solid": sum(body.solid for body in bodies),
            "still": sum(not agent.moves for agent in agents),
            "speakers": speakers,
            **vars(sight or Sight()),
            **constants,
        },
        tables={
            "radius": [body.radius for body in bodies],
            "colour": [ImageColor.getrgb(body.colour) for body in bodies],
        },
    )
