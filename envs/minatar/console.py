"""What the games share: a screen of 10 by 10 cells with y pointing down, and a sticky joystick."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

import torchrl_warp as tw
from torchrl_warp import colours

SIDE, LAST = 10, 9
KEYS = NOTHING, LEFT, UP, RIGHT, DOWN, FIRE = range(6)

CELL = tw.Field((), int, 0, LAST)
HEADING = tw.Field((), int, -1, 1)
ROWS = tw.Field(SIDE, int, 0, 2**SIDE - 1)  # bit x of entry y stands for a cell


def up_to(most: int) -> tw.Field:
    return tw.Field((), int, 0, most)


def steered(place: int, key: int, back: int, forth: int, low: int = 0, high: int = LAST) -> int:
    return min(max(place + (key == forth) - int(key == back), low), high)


class GameRules(tw.Rules):
    """A game adds `reset`, `play` and `observe`."""

    MINIMAL_KEYS: ClassVar[tuple[int, ...]]

    def step(self) -> None:
        random = self.random()
        if random.uniform() >= self.params.sticky_action_prob:
            self.state.key = (
                self.MINIMAL_KEYS[self.action] if self.constants.minimal else self.action
            )
        self.play(self.state.key, random)

    def play(self, key: int, random: Any) -> None:
        raise NotImplementedError

    def light(self, x: int, y: int, channel: int) -> None:
        """Sets a cell of the observation, unless it is beside the screen."""
        if 0 <= x <= LAST:
            self.observation[y, x, channel] = True

    def light_row(self, bits: int, y: int, channel: int) -> None:
        if bits:
            for x in range(SIDE):
                self.observation[y, x, channel] = bits >> x & 1


class Game(tw.PythonEnv):
    """The base of the games. Each names its state fields, and a colour for each channel."""

    default_episode_length = 100_000
    sticky_action_prob = tw.Parameter(0.1, low=0, high=1)

    Rules: ClassVar[type[GameRules]]
    fields: ClassVar[Mapping[str, tw.Field]]
    palette: ClassVar[tuple[str, ...]]

    def declare(
        self, difficulty_ramping: bool = True, use_minimal_action_set: bool = False
    ) -> tw.Declaration:
        minimal = tw.checks.flag("use_minimal_action_set", use_minimal_action_set)
        return tw.Declaration(
            state={**self.fields, "key": up_to(FIRE)},
            observation=tw.Field((SIDE, SIDE, len(self.palette)), bool),
            action=tw.Discrete(len(self.Rules.MINIMAL_KEYS if minimal else KEYS)),
            constants={
                "minimal": minimal,
                "ramping": tw.checks.flag("difficulty_ramping", difficulty_ramping),
            },
        )

    @classmethod
    def drawing(cls, canvas: tw.Canvas, scene: tw.Scene) -> None:  # type: ignore[override]
        """Shows the observation. In a cell with several channels, the lowest is on top."""
        rules = cls.Rules()
        rules.state, rules.observation = scene.state, np.zeros((SIDE, SIDE, len(cls.palette)), bool)
        rules.observe()
        canvas.look_at((LAST / 2, -LAST / 2), SIDE + 0.6)
        canvas.rectangle((-0.6, 0.6), (LAST + 0.6, -LAST - 0.6), colours.SURFACE, 0.2)
        for y, x in np.argwhere(rules.observation.any(-1)):
            colour = cls.palette[rules.observation[y, x].argmax()]
            canvas.rectangle((x - 0.45, -y - 0.45), (x + 0.45, 0.45 - y), colour, 0.12)
