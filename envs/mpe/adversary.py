from typing import Any

import torchrl_warp as tw
from torchrl_warp import colours

from .physics import Physics
from .world import Agents, Bodies, Sight, World, count, declaration

ADVERSARY = 0


class SimpleAdversary(World):
    """MPE's simple_adversary: agents reach a goal, and hide from an adversary which one it is."""

    def declare(
        self,
        N: int = 2,
        continuous_actions: bool = False,
        num_agent_neighbors: int | None = None,
        num_landmark_neighbors: int | None = None,
        radius: float | None = None,
        knn_mode: str = "compact",
    ) -> tw.Declaration:
        agents = count("N", N)
        sight = Sight(num_agent_neighbors, num_landmark_neighbors, radius, knn_mode)
        sees = 2 * (sight.landmarks(agents) + sight.agents(agents))
        groups = {
            "adversary": Agents(1, 0.15, colours.RED, sees=sees),
            "agent": Agents(agents, 0.15, colours.BLUE, sees=2 + sees),
        }
        goal = {"goal": tw.Field((), int, 0, agents - 1)}
        return declaration(
            groups, [Bodies(agents, 0.08, colours.YELLOW)], continuous_actions, sight, goal
        )

    class Rules(Physics):
        def deal(self, random: Any) -> None:
            self.state.goal = random.integer(len(self.landmarks))

        def score(self) -> None:
            goal = self.agents + self.state.goal
            theirs = self.distance(ADVERSARY, goal)
            ours = self.nearest(goal, range(1, self.agents))
            self.reward[ADVERSARY] = -theirs
            self.reward[1:] = theirs - ours

        def observe(self, agent: int) -> None:
            seen = self.offsets(agent, self.seen_landmarks(agent) + self.seen_agents(agent))
            if agent == ADVERSARY:
                self.show(agent, *seen)
            else:
                self.show(agent, *self.offsets(agent, [self.agents + self.state.goal]), *seen)
