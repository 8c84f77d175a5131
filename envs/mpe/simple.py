import torchrl_warp as tw
from torchrl_warp import colours

from .physics import Physics
from .world import Agents, Bodies, World, declaration


class Simple(World):
    """MPE's simple: one agent goes to one landmark."""

    def declare(self, continuous_actions: bool = False) -> tw.Declaration:
        groups = {"agent": Agents(1, colour=colours.BLUE, sees=4)}
        return declaration(groups, [Bodies(1, colour=colours.RED)], continuous_actions)

    class Rules(Physics):
        def score(self) -> None:
            self.reward[0] = -self.squared_distance(0, 1)

        def observe(self, agent: int) -> None:
            self.show(agent, self.state.velocity[agent], *self.offsets(agent, self.landmarks))
