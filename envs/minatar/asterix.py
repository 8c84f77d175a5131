from typing import Any, ClassVar

import numpy as np

import torchrl_warp as tw
from torchrl_warp import colours

from .console import (
    CELL,
    DOWN,
    LAST,
    LEFT,
    NOTHING,
    RIGHT,
    UP,
    Game,
    GameRules,
    steered,
    up_to,
)

PLAYER, ENEMY, TRAIL, GOLD = range(4)
LANES, TOP_LEVEL, LEVEL_STEPS = 8, 9, 102


class MinAtarAsterix(Game):
    """MinAtar's Asterix: collect the gold that crosses the screen, and dodge the enemies."""

    palette = colours.BLUE, colours.RED, colours.OUTLINE, colours.YELLOW
    fields: ClassVar = {
        "x": CELL,
        "y": tw.Field((), int, 1, LANES),
        "item_x": tw.Field(LANES, np.int8, 0, LAST),
        "heading": tw.Field(LANES, np.int8, -1, 1),  # zero in an empty lane
        "gold": tw.Field(LANES, np.int8, 0, 1),
        "spawn_wait": up_to(10),
        "move_wait": up_to(5),
        "level": up_to(TOP_LEVEL),
        "level_age": up_to(LEVEL_STEPS - 1),
    }

    class Rules(GameRules):
        MINIMAL_KEYS = NOTHING, LEFT, UP, RIGHT, DOWN

        def reset(self) -> None:
            s = self.state
            s.x, s.y, s.spawn_wait, s.move_wait = 5, 5, 10, 5

        def play(self, key: int, random: Any) -> None:
            s = self.state
            if s.spawn_wait == 0:
                self.spawn(random)
                s.spawn_wait = 10 - s.level
            s.x, s.y = steered(s.x, key, LEFT, RIGHT), steered(s.y, key, UP, DOWN, 1, LANES)
            self.meet()
            if s.move_wait == 0:
                for lane in range(LANES):
                    s.item_x[lane] += s.heading[lane]
                    if not 0 <= s.item_x[lane] <= LAST:
                        self.clear(lane)
                self.meet()
                s.move_wait = 5 - s.level // 2
            s.spawn_wait -= 1
            s.move_wait -= 1
            if self.constants.ramping and s.level < TOP_LEVEL:
                s.level_age = (s.level_age + 1) % LEVEL_STEPS
                s.level += s.level_age == 0

        def spawn(self, random: Any) -> None:
            s = self.state
            rightward, gold = random.uniform() < 1 / 2, random.uniform() < 1 / 3
            if not s.heading.all():
                lane = random.choice(s.heading == 0)
                s.item_x[lane], s.heading[lane] = (0, 1) if rightward else (LAST, -1)
                s.gold[lane] = gold

        def meet(self) -> None:
            s, lane = self.state, self.state.y - 1
            if s.heading[lane] and s.item_x[lane] == s.x:
                if s.gold[lane]:
                    self.reward += 1
                    self.clear(lane)
                else:
                    self.terminated = True

        def clear(self, lane: int) -> None:
            self.state.item_x[lane] = self.state.heading[lane] = self.state.gold[lane] = 0

        def observe(self) -> None:
            s = self.state
            self.light(s.x, s.y, PLAYER)
            for lane in range(LANES):
                if s.heading[lane]:
                    self.light(s.item_x[lane], lane + 1, GOLD if s.gold[lane] else ENEMY)
                    self.light(s.item_x[lane] - s.heading[lane], lane + 1, TRAIL)
