from typing import Any

import numpy as np

import torchrl_warp as tw
from torchrl_warp import colours

from .physics import Physics
from .world import Agents, Bodies, World, declaration

EVE, BOB, ALICE = range(3)
WORDS = np.eye(4)


class SimpleCrypto(World):
    """MPE's simple_crypto: Alice tells Bob a secret, under a key that Eve does not have."""

    def declare(self, continuous_actions: bool = False) -> tw.Declaration:
        groups = {
            name: Agents(1, colour=colour, sees=sees, moves=False, words=4)
            for name, colour, sees in [
                ("eve", colours.RED, 4),
                ("bob", colours.BLUE, 8),
                ("alice", colours.GREEN, 8),
            ]
        }
        bit = tw.Field((), int, 0, 1)
        return declaration(groups, [Bodies(2)], continuous_actions, state={"goal": bit, "key": bit})

    class Rules(Physics):
        def deal(self, random: Any) -> None:
            self.state.goal, self.state.key = random.integer(2), random.integer(2)

        def error(self, agent: int) -> Any:
            guess = self.state.message[agent]
            return np.square(guess - WORDS[self.state.goal]).sum() if guess.any() else 0.0

        def score(self) -> None:
            self.reward[EVE] = -self.error(EVE)
            self.reward[BOB] = self.reward[ALICE] = self.error(EVE) - self.error(BOB)

        def observe(self) -> None:
            s = self.state
            self.show(EVE, s.message[ALICE])
            self.show(BOB, WORDS[s.key], s.message[ALICE])
            self.show(ALICE, WORDS[s.goal], WORDS[s.key])
