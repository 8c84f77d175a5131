from typing import Any, ClassVar

import numpy as np

import torchrl_warp as tw
from torchrl_warp import colours

from .console import (
    CELL,
    DOWN,
    LAST,
    NOTHING,
    SIDE,
    UP,
    Game,
    GameRules,
    steered,
    up_to,
)

CHICKEN, CAR = range(2)  # then a channel for the trails of each pace
LANES, COLUMN, HOP_STEPS, SLOWEST, DURATION = 8, 4, 3, 5, 2500


class MinAtarFreeway(Game):
    """MinAtar's Freeway: a chicken crosses eight lanes of traffic as often as it can."""

    palette = (
        colours.YELLOW,
        colours.WHITE,
        colours.RED,
        "#c9508a",
        "#8f5fc9",
        "#4f6fd0",
        colours.OUTLINE,
    )
    fields: ClassVar = {
        "y": CELL,
        "hop_wait": up_to(HOP_STEPS),
        "car_x": tw.Field(LANES, int, 0, LAST),
        "heading": tw.Field(LANES, int, -1, 1),
        "pace": tw.Field(LANES, int, 1, SLOWEST),  # the steps that a car rests between moves
        "car_wait": tw.Field(LANES, int, 0, SLOWEST),
    }

    class Rules(GameRules):
        MINIMAL_KEYS = NOTHING, UP, DOWN

        def reset(self) -> None:
            self.state.y, self.state.hop_wait = LAST, HOP_STEPS
            self.change_traffic(self.random())

        def change_traffic(self, random: Any) -> None:
            s = self.state
            for lane in range(LANES):
                s.pace[lane] = s.car_wait[lane] = random.integer(1, SLOWEST + 1)
            for lane in range(LANES):
                s.heading[lane] = -1 if random.uniform() < 1 / 2 else 1

        def play(self, key: int, random: Any) -> None:
            s = self.state
            if s.hop_wait == 0 and key in (UP, DOWN):
                s.y, s.hop_wait = steered(s.y, key, UP, DOWN), HOP_STEPS
            s.hop_wait = max(s.hop_wait - 1, 0)
            if s.y == 0:
                self.reward, s.y = 1, LAST
                self.change_traffic(random)
            was_hit, moving = self.is_hit(), s.car_wait == 0
            s.car_x[:] = wrapped(s.car_x + moving * s.heading)
            s.car_wait[:] = np.where(moving, s.pace, s.car_wait - 1)
            if was_hit or self.is_hit():
                s.y = LAST
            self.terminated = self.clock > DURATION

        def is_hit(self) -> bool:
            return self.state.y <= LANES and self.state.car_x[self.state.y - 1] == COLUMN

        def observe(self) -> None:
            s = self.state
            self.light(COLUMN, s.y, CHICKEN)
            for lane, x in enumerate(s.car_x):
                self.light(x, lane + 1, CAR)
                self.light(wrapped(x - s.heading[lane]), lane + 1, CAR + s.pace[lane])


def wrapped(x: Any) -> Any:
    return x + SIDE * (x < 0) - SIDE * (x > LAST)
