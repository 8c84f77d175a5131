from typing import Any

import numpy as np

import torchrl_warp as tw
from torchrl_warp import colours

from .physics import Physics, read
from .world import Agents, Bodies, Sight, World, declaration

ADVERSARY, AGENT = range(2)
# What the agent observes: the colour of each body that is a landmark, and its own for each goal.
COLOURS = np.array([(0, 0, 0), (0, 0, 0), (0.1, 0.9, 0.1), (0.1, 0.1, 0.9)])
OWN_COLOURS = np.array([(0.25, 0.75, 0.25), (0.25, 0.25, 0.75)])


class SimplePush(World):
    """MPE's simple_push: an agent goes to its goal, and an adversary pushes it away."""

    def declare(
        self,
        continuous_actions: bool = False,
        num_agent_neighbors: int | None = None,
        num_landmark_neighbors: int | None = None,
        radius: float | None = None,
        knn_mode: str = "compact",
    ) -> tw.Declaration:
        sight = Sight(num_agent_neighbors, num_landmark_neighbors, radius, knn_mode)
        sees = 2 + 2 * (sight.landmarks(2) + sight.agents(1))
        groups = {
            "adversary": Agents(1, colour=colours.RED, solid=True, sees=sees),
            "agent": Agents(
                1, colour=colours.WHITE, solid=True, sees=sees + 5 + 3 * sight.landmarks(2)
            ),
        }
        landmarks = [Bodies(1, colour=colours.GREEN), Bodies(1, colour=colours.BLUE)]
        goal = {"goal": tw.Field((), int, 0, 1)}
        return declaration(groups, landmarks, continuous_actions, sight, goal)

    class Rules(Physics):
        def deal(self, random: Any) -> None:
            self.state.goal = random.integer(2)

        def score(self) -> None:
            goal = self.agents + self.state.goal
            self.reward[AGENT] = -self.distance(AGENT, goal)
            self.reward[ADVERSARY] = self.distance(AGENT, goal) - self.distance(ADVERSARY, goal)

        def observe(self, agent: int) -> None:
            velocity, goal = self.state.velocity[agent], self.state.goal
            marks, other = self.seen_landmarks(agent), self.offsets(agent, self.seen_agents(agent))
            if agent == ADVERSARY:
                self.show(agent, velocity, *self.offsets(agent, marks), *other)
            else:
                aim = *self.offsets(agent, [self.agents + goal]), OWN_COLOURS[goal]
                landmarks = self.offsets(agent, marks) + read(COLOURS, marks)
                self.show(agent, velocity, *aim, *landmarks, *other)
