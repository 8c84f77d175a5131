import torchrl_warp as tw
from torchrl_warp import colours

from .physics import Physics
from .world import Agents, Bodies, Sight, World, count, declaration


class SimpleSpread(World):
    """MPE's simple_spread: agents cover the landmarks, and keep out of each other's way."""

    local_ratio = tw.Parameter(0.5, low=0, high=1)
    curriculum_stage = tw.Parameter(0, low=0, high=1)

    def declare(
        self,
        N: int = 3,
        continuous_actions: bool = False,
        curriculum: bool = False,
        terminate_on_success: bool = False,
        num_agent_neighbors: int | None = None,
        num_landmark_neighbors: int | None = None,
        radius: float | None = None,
        knn_mode: str = "compact",
    ) -> tw.Declaration:
        agents = count("N", N)
        sight = Sight(num_agent_neighbors, num_landmark_neighbors, radius, knn_mode)
        # Each other agent also has two numbers for its message, though all are silent.
        sees = 4 + 2 * sight.landmarks(agents) + 4 * sight.agents(agents - 1)
        return declaration(
            {"agent": Agents(agents, 0.15, colours.BLUE, solid=True, sees=sees)},
            [Bodies(agents, colour=colours.YELLOW)],
            continuous_actions,
            sight,
            curriculum=tw.checks.flag("curriculum", curriculum),
            ends=tw.checks.flag("terminate_on_success", terminate_on_success),
        )

    class Rules(Physics):
        def score(self) -> None:
            agents, local = range(self.agents), self.params.local_ratio
            gaps = [self.nearest(mark, agents) for mark in self.landmarks]
            shared = (1 - local) * sum(gaps)
            penalty = self.params.curriculum_stage if self.constants.curriculum else 1.0
            for agent in agents:
                bumps = sum(other != agent and self.touch(agent, other) for other in agents)
                self.reward[agent] = -shared - local * penalty * bumps
            self.terminated = self.constants.ends and max(gaps) < 0.1

        def observe(self, agent: int) -> None:
            seen = self.offsets(agent, self.seen_landmarks(agent) + self.seen_agents(agent))
            self.show(agent, self.state.velocity[agent], self.state.position[agent], *seen)
