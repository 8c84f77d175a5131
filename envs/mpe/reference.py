from typing import Any

import numpy as np

import torchrl_warp as tw
from torchrl_warp import colours

from .physics import Physics
from .world import Agents, Bodies, World, declaration

COLOURS = 0.25 + 0.5 * np.eye(3)  # of the landmarks, as agents observe them


class SimpleReference(World):
    """MPE's simple_reference: each of two agents knows the other's goal, and must tell it."""

    local_ratio = tw.Parameter(0.5, low=0, high=1)

    def declare(self, continuous_actions: bool = False) -> tw.Declaration:
        return declaration(
            {"agent": Agents(2, colour=colours.WHITE, sees=21, words=10)},
            [Bodies(1, colour=colour) for colour in (colours.RED, colours.GREEN, colours.BLUE)],
            continuous_actions,
            state={"goal": tw.Field(2, int, 0, 2)},  # where each wants the other to go
        )

    class Rules(Physics):
        def deal(self, random: Any) -> None:
            self.state.goal[:] = random.integer(3), random.integer(3)

        def score(self) -> None:
            local, goals = self.params.local_ratio, self.agents + self.state.goal
            gaps = np.array([self.distance(1 - agent, goals[agent]) for agent in range(2)])
            self.reward[:] = -local * gaps - (1 - local) * gaps.mean()

        def observe(self, agent: int) -> None:
            s, marks = self.state, self.offsets(agent, self.landmarks)
            self.show(
                agent, s.velocity[agent], *marks, COLOURS[s.goal[agent]], s.message[1 - agent]
            )
