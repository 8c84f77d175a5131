import math
from typing import Any

import torchrl_warp as tw
from torchrl_warp import colours

from .physics import NOBODY, Physics, read
from .world import Agents, Bodies, Sight, World, count, declaration


class Chase(Physics):
    """Adversaries, which are numbered first, hunt prey that is faster than they are."""

    LANDMARK_RANGE = 0.9

    @property
    def hunters(self) -> range:
        return range(self.constants.adversaries)

    @property
    def prey(self) -> range:
        return range(self.constants.adversaries, self.agents)

    def hunts(self, agent: int) -> Any:
        return agent < self.constants.adversaries

    def prey_pace(self) -> float:
        return 1.0

    def thrust(self, agent: int) -> float:
        return 3.0 if self.hunts(agent) else 4.0 * self.prey_pace()

    def top_speed(self, agent: int) -> float:
        return 1.0 if self.hunts(agent) else 1.3 * self.prey_pace()

    def catches(self) -> list[Any]:
        """How many adversaries touch each of the prey."""
        return [sum(self.touch(prey, hunter) for hunter in self.hunters) for prey in self.prey]

    def straying(self, agent: int) -> Any:
        """A cost that rises near the edge of the field, and beyond it."""
        return sum(
            10 * max(x - 0.9, 0) if x < 1 else min(math.exp(2 * min(x, 3) - 2), 10)
            for x in abs(self.state.position[agent])
        )

    def prey_velocities(self, agent: int, seen: list[int]) -> list[Any]:
        prey = [NOBODY if self.hunts(other) else other for other in seen]
        if not self.constants.sorts_agents:  # so the adversaries have known slots, which go
            prey = prey[len(self.hunters) - self.hunts(agent) :]
        return read(self.state.velocity, prey)


class SimpleTag(World):
    """MPE's simple_tag: slow adversaries chase fast prey among obstacles."""

    curriculum_stage = tw.Parameter(0, low=0, high=2)

    def declare(
        self,
        num_good: int = 1,
        num_adversaries: int = 3,
        num_obstacles: int = 2,
        continuous_actions: bool = False,
        curriculum: bool = False,
        terminate_on_success: bool = False,
        num_agent_neighbors: int | None = None,
        num_landmark_neighbors: int | None = None,
        radius: float | None = None,
        knn_mode: str = "compact",
    ) -> tw.Declaration:
        prey, hunters = count("num_good", num_good), count("num_adversaries", num_adversaries)
        obstacles = count("num_obstacles", num_obstacles, 0)
        sight = Sight(num_agent_neighbors, num_landmark_neighbors, radius, knn_mode)
        others = sight.agents(prey + hunters - 1)
        sees = 4 + 2 * (
            sight.landmarks(obstacles) + others + (others if sight.sorts_agents else prey)
        )
        return declaration(
            {
                "adversary": Agents(hunters, 0.075, colours.RED, solid=True, sees=sees),
                "agent": Agents(
                    prey, 0.05, colours.BLUE, solid=True, sees=sees - 2 * (not sight.sorts_agents)
                ),
            },
            [Bodies(obstacles, 0.2, solid=True)],
            continuous_actions,
            sight,
            adversaries=hunters,
            curriculum=tw.checks.flag("curriculum", curriculum),
            ends=tw.checks.flag("terminate_on_success", terminate_on_success),
        )

    class Rules(Chase):
        def prey_pace(self) -> float:
            return 0.5 + 0.25 * self.params.curriculum_stage if self.constants.curriculum else 1.0

        def score(self) -> None:
            catches = self.catches()
            self.reward[: len(self.hunters)] = 10 * sum(catches)
            for prey, caught in zip(self.prey, catches, strict=True):
                self.reward[prey] = -10 * caught - self.straying(prey)
            self.terminated = self.constants.ends and min(catches) > 0

        def observe(self, agent: int) -> None:
            s, others = self.state, self.seen_agents(agent)
            seen = self.offsets(agent, self.seen_landmarks(agent) + others)
            self.show(
                agent,
                s.velocity[agent],
                s.position[agent],
                *seen,
                *self.prey_velocities(agent, others),
            )
