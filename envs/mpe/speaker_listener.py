from typing import Any

import numpy as np

import torchrl_warp as tw
from torchrl_warp import colours

from .physics import Physics
from .world import Agents, Bodies, World, declaration

SPEAKER, LISTENER = range(2)
COLOURS = 0.15 + 0.5 * np.eye(3)  # of the landmarks, as the speaker observes them


class SimpleSpeakerListener(World):
    """MPE's simple_speaker_listener: a speaker tells a listener which landmark to go to."""

    def declare(self, continuous_actions: bool = False) -> tw.Declaration:
        return declaration(
            {
                "speaker": Agents(1, 0.075, colours.YELLOW, sees=3, moves=False, words=3),
                "listener": Agents(1, 0.075, colours.WHITE, sees=11),
            },
            [Bodies(1, 0.04, colour) for colour in (colours.RED, colours.GREEN, colours.BLUE)],
            continuous_actions,
            state={"goal": tw.Field((), int, 0, 2)},
        )

    class Rules(Physics):
        def deal(self, random: Any) -> None:
            self.state.goal = random.integer(3)

        def score(self) -> None:
            self.reward[:] = -self.squared_distance(LISTENER, self.agents + self.state.goal)

        def observe(self) -> None:
            s, marks = self.state, self.offsets(LISTENER, self.landmarks)
            self.show(SPEAKER, COLOURS[s.goal])
            self.show(LISTENER, s.velocity[LISTENER], *marks, s.message[SPEAKER])
