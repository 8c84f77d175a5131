from typing import Any

import numpy as np

import torchrl_warp as tw
from torchrl_warp import colours

from .physics import NOBODY, read
from .tag import Chase
from .world import Agents, Bodies, Sight, World, count, declaration

LEADER = 0
ROLES = np.eye(3)  # prey, follower, leader
COLOURS = np.array(
    [(0.25, 0.25, 0.25), (0.15, 0.15, 0.65), (0.6, 0.9, 0.6)]
)  # obstacle, food, forest


class SimpleWorldComm(World):
    """MPE's simple_world_comm: a game of tag with food, forests to hide in, and a leader."""

    def declare(
        self,
        num_good: int = 2,
        num_adversaries: int = 4,
        num_obstacles: int = 1,
        num_food: int = 2,
        num_forests: int = 2,
        continuous_actions: bool = False,
        num_agent_neighbors: int | None = None,
        num_landmark_neighbors: int | None = None,
        radius: float | None = None,
        knn_mode: str = "compact",
    ) -> tw.Declaration:
        prey, hunters = count("num_good", num_good), count("num_adversaries", num_adversaries)
        obstacles = count("num_obstacles", num_obstacles, 0)
        food, forests = count("num_food", num_food), count("num_forests", num_forests, 0)
        sight = Sight(num_agent_neighbors, num_landmark_neighbors, radius, knn_mode)
        others = sight.agents(prey + hunters - 1)
        sees = 4 + (2 + 3 * sight.sorts_landmarks) * sight.landmarks(obstacles + food + forests)
        sees += forests + (7 * others if sight.sorts_agents else 2 * (others + prey))
        return declaration(
            {
                "leadadversary": Agents(
                    1, 0.075, colours.YELLOW, solid=True, sees=sees + 4, words=4
                ),
                "adversary": Agents(hunters - 1, 0.075, colours.RED, solid=True, sees=sees + 4),
                "agent": Agents(
                    prey, 0.045, colours.BLUE, solid=True, sees=sees - 2 * (not sight.sorts_agents)
                ),
            },
            [
                Bodies(obstacles, 0.2, solid=True),
                Bodies(food, 0.03, colours.WHITE),
                Bodies(forests, 0.3, colours.GREEN),
            ],
            continuous_actions,
            sight,
            adversaries=hunters,
            first_forest=prey + hunters + obstacles + food,
        )

    class Rules(Chase):
        @property
        def food(self) -> range:
            return range(self.constants.solid, self.constants.first_forest)

        @property
        def forests(self) -> range:
            return range(self.constants.first_forest, len(self.state.position))

        def score(self) -> None:
            catches = self.catches()
            for hunter in self.hunters:
                gap = min(self.distance(hunter, prey) for prey in self.prey)
                self.reward[hunter] = 5 * sum(catches) - 0.1 * gap
            for prey, caught in zip(self.prey, catches, strict=True):
                eaten = sum(self.touch(prey, food) for food in self.food)
                gap = min(self.distance(prey, food) for food in self.food)
                self.reward[prey] = 2 * eaten - 5 * caught - 2 * self.straying(prey) - 0.05 * gap

        def in_view(self, agent: int, other: int) -> Any:
            """Those in a forest see only each other. The leader sees everyone."""
            inside = [(self.touch(agent, f), self.touch(other, f)) for f in self.forests]
            return (
                agent == LEADER
                or any(a & b for a, b in inside)
                or not any(a | b for a, b in inside)
            )

        def seen_agents(self, agent: int) -> Any:
            others = [o if self.in_view(agent, o) else NOBODY for o in self.others(agent)]
            return self.seen(agent, others, self.constants.agent_limit)

        def observe(self, agent: int) -> None:
            s, c = self.state, self.constants
            marks, others = self.seen_landmarks(agent), self.seen_agents(agent)
            parts = [s.velocity[agent], s.position[agent], *self.offsets(agent, marks)]
            if c.sorts_landmarks:
                kinds = [int(m >= c.solid) + (m >= c.first_forest) - (m == NOBODY) for m in marks]
                parts = parts + read(COLOURS, kinds)
            parts = parts + self.offsets(agent, others)
            if c.sorts_agents:
                roles = [
                    NOBODY if o == NOBODY else int(self.hunts(o)) + (o == LEADER) for o in others
                ]
                parts = parts + read(ROLES, roles)
            inside = [[1.0 if self.touch(agent, forest) else -1.0] for forest in self.forests]
            if self.hunts(agent):
                self.show(
                    agent, *parts, *self.prey_velocities(agent, others), *inside, s.message[LEADER]
                )
            else:
                self.show(agent, *parts, *inside, *self.prey_velocities(agent, others))
