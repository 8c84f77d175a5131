from dataclasses import replace
from typing import Any

import numpy as np

import torchrl_warp as tw
from torchrl_warp import colours

from .physics import NOBODY, read
from .tag import Chase
from .world import Agents, Bodies, Sight, World, count, declaration

LEADER, WORDS = 0, 4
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
        food = count("num_food", num_food)
        forests = tw.checks.integer("num_forests", num_forests, 0, 31)
        sight = Sight(num_agent_neighbors, num_landmark_neighbors, radius, knn_mode)
        others = sight.agents(prey + hunters - 1)
        sees = 4 + (2 + 3 * sight.sorts_landmarks) * sight.landmarks(obstacles + food + forests)
        sees += forests + (7 * others if sight.sorts_agents else 2 * (others + prey))
        follower = Agents(hunters - 1, 0.075, colours.RED, solid=True, sees=sees + WORDS)
        sees -= 0 if sight.sorts_agents else 2  # prey has no slot for its own velocity
        return declaration(
            {
                "leadadversary": replace(follower, count=1, colour=colours.YELLOW, words=WORDS),
                "adversary": follower,
                "agent": Agents(prey, 0.045, colours.BLUE, solid=True, sees=sees),
            },
            [
                Bodies(obstacles, 0.2, solid=True),
                Bodies(food, 0.03, colours.WHITE),
                Bodies(forests, 0.3, colours.GREEN),
            ],
            continuous_actions,
            sight,
            scratch={"cover": tw.Field(prey + hunters, int)},  # a bit for each forest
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
                self.reward[hunter] = 5 * sum(catches) - 0.1 * self.nearest(hunter, self.prey)
            for prey, caught in zip(self.prey, catches, strict=True):
                eaten = sum(self.touch(prey, food) for food in self.food)
                gap = self.nearest(prey, self.food)
                self.reward[prey] = 2 * eaten - 5 * caught - 2 * self.straying(prey) - 0.05 * gap

        def hide(self, agent: int) -> None:
            for i, forest in enumerate(self.forests):
                self.scratch.cover[agent] |= int(self.touch(agent, forest)) << i

        def in_view(self, agent: int, other: int) -> Any:
            """Those in a forest see only each other. The leader sees everyone."""
            own, theirs = self.scratch.cover[agent], self.scratch.cover[other]
            return (agent == LEADER) | (own & theirs != 0) | (own | theirs == 0)

        def seen_agents(self, agent: int) -> Any:
            others = [o if self.in_view(agent, o) else NOBODY for o in self.others(agent)]
            return self.seen(agent, others, self.constants.agent_limit)

        def look(self, agent: int) -> None:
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
            cover = self.scratch.cover[agent]
            inside = [[1.0 if cover >> i & 1 else -1.0] for i in range(len(self.forests))]
            velocities = self.prey_velocities(agent, others)
            if self.hunts(agent):
                self.show(agent, *parts, *velocities, *inside, s.message[LEADER])
            else:
                self.show(agent, *parts, *inside, *velocities)

        observe = (hide, look)
