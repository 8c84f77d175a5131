from typing import Any, ClassVar

import numpy as np

import torchrl_warp as tw
from torchrl_warp import colours

from .console import (
    CELL,
    FIRE,
    HEADING,
    LAST,
    LEFT,
    NOTHING,
    RIGHT,
    ROWS,
    SIDE,
    Game,
    GameRules,
    steered,
    up_to,
)

CANNON, ALIEN, GOING_LEFT, GOING_RIGHT, BULLET, BOMB = range(6)
RELOAD_STEPS, BOMB_STEPS, SLOWEST, FASTEST = 5, 10, 12, 6
WAVE = [0b0011111100] * 4 + [0] * 6


class MinAtarSpaceInvaders(Game):
    """MinAtar's Space Invaders: a cannon shoots down waves of aliens that drop bombs."""

    palette = colours.BLUE, colours.GREEN, colours.GREEN, colours.GREEN, colours.WHITE, colours.RED
    fields: ClassVar = {
        **dict.fromkeys(["aliens", "bullets", "bombs"], ROWS),
        "x": CELL,
        "heading": HEADING,
        "pace": tw.Field((), int, FASTEST, SLOWEST),
        "march_wait": up_to(SLOWEST),
        "bomb_wait": up_to(BOMB_STEPS),
        "reload": up_to(RELOAD_STEPS),
    }

    class Rules(GameRules):
        MINIMAL_KEYS = NOTHING, LEFT, RIGHT, FIRE

        def reset(self) -> None:
            s = self.state
            s.x, s.heading, s.pace, s.march_wait, s.bomb_wait = 5, -1, SLOWEST, SLOWEST, BOMB_STEPS
            s.aliens[:] = WAVE

        def play(self, key: int, random: Any) -> None:
            s = self.state
            s.x = steered(s.x, key, LEFT, RIGHT)
            if key == FIRE and s.reload == 0:
                s.bullets[LAST], s.reload = 1 << s.x, RELOAD_STEPS
            s.reload = max(s.reload - 1, 0)
            s.bullets[:] = *s.bullets[1:], 0
            s.bombs[:] = 0, *s.bombs[:LAST]
            threats = s.bombs[LAST] | s.aliens[LAST]
            if s.march_wait == 0:
                self.march()
            if (threats | s.aliens[LAST]) >> s.x & 1:
                self.terminated = True
            if s.bomb_wait == 0:
                self.drop_bomb()
            s.march_wait, s.bomb_wait = max(s.march_wait - 1, 0), s.bomb_wait - 1

            hits = s.aliens & s.bullets
            if hits.any():
                self.reward = np.bitwise_count(hits).sum()
                s.aliens[:] ^= hits
                s.bullets[:] ^= hits
                if not s.aliens.any():
                    s.aliens[:] = WAVE
                    s.pace = max(s.pace - self.constants.ramping, FASTEST)

        def held(self, x: int) -> Any:
            """For each row, 1 if it has an alien in this column."""
            return self.state.aliens >> x & 1

        def march(self) -> None:
            s = self.state
            s.march_wait = min(int(np.bitwise_count(s.aliens).sum()), s.pace)
            if self.held(LAST if s.heading > 0 else 0).any():
                self.terminated = s.aliens[LAST] != 0
                s.aliens[:], s.heading = np.roll(s.aliens, 1), -s.heading
            else:
                s.aliens[:] = s.aliens << 1 if s.heading > 0 else s.aliens >> 1

        def drop_bomb(self) -> None:
            """From the lowest alien of the column that is nearest to the cannon."""
            s = self.state
            x = min(range(SIDE), key=lambda x: abs(x - s.x) if self.held(x).any() else SIDE)
            s.bombs[(self.held(x) * np.arange(SIDE)).max()] |= 1 << x
            s.bomb_wait = BOMB_STEPS

        def observe(self) -> None:
            s = self.state
            self.light(s.x, LAST, CANNON)
            for y in range(SIDE):
                self.light_row(s.aliens[y], y, ALIEN)
                self.light_row(s.aliens[y], y, GOING_RIGHT if s.heading > 0 else GOING_LEFT)
                self.light_row(s.bullets[y], y, BULLET)
                self.light_row(s.bombs[y], y, BOMB)
