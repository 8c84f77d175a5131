from typing import Any, ClassVar

import numpy as np

import torchrl_warp as tw
from torchrl_warp import colours

from .console import (
    CELL,
    DOWN,
    FIRE,
    HEADING,
    KEYS,
    LAST,
    LEFT,
    RIGHT,
    ROWS,
    SIDE,
    UP,
    Game,
    GameRules,
    steered,
    up_to,
)

BOW, STERN, OWN_SHOT, TRAIL, TORPEDO, FISH_BODY, SUB_BODY, OXYGEN, ON_BOARD, DIVER_BODY = range(10)
KINDS = SHOT, DIVER, SUB, FISH = range(4)
BODIES = OWN_SHOT, DIVER_BODY, SUB_BODY, FISH_BODY
ROOM = 32  # at the top level an enemy comes at each step, and stays for 30
FULL_TANK, FULL_CREW, TOP_LEVEL = 200, 6, 19
RELOAD_STEPS, TORPEDO_STEPS, DIVER_STEPS, DIVER_PACE = 5, 10, 30, 5


def swimmers(low: int, high: int) -> tw.Field:
    """One number for each shot, diver, enemy submarine and fish, from the oldest to the newest."""
    return tw.Field((len(KINDS), ROOM), np.int8, low, high)


class MinAtarSeaquest(Game):
    """MinAtar's Seaquest: a submarine shoots enemies and rescues divers before its air runs out."""

    palette = (
        colours.YELLOW,
        "#a8962f",
        colours.WHITE,
        colours.OUTLINE,
        "#ffa06b",
        colours.GREEN,
        colours.RED,
        colours.MUTED,
        colours.BLUE,
        colours.BLUE,
    )
    fields: ClassVar = {
        "x": CELL,
        "y": up_to(LAST - 1),
        "heading": HEADING,
        "submerged": tw.Field((), bool),
        "oxygen": tw.Field((), int, -1, FULL_TANK),
        "crew": tw.Field((), int, -(2**30), FULL_CREW),  # a full crew that lands leaves a debt
        "level": up_to(TOP_LEVEL),
        "reload": up_to(RELOAD_STEPS),
        "enemy_wait": up_to(TOP_LEVEL + 1),
        "diver_wait": up_to(DIVER_STEPS),
        "count": tw.Field(len(KINDS), int, 0, ROOM),
        "xs": swimmers(0, LAST),
        "ys": swimmers(0, LAST),
        "headings": swimmers(-1, 1),
        "waits": swimmers(0, 5),
        "ages": swimmers(0, TORPEDO_STEPS),  # of a submarine's last torpedo
        **dict.fromkeys(["leftward", "rightward"], ROWS),  # torpedoes
    }

    class Rules(GameRules):
        MINIMAL_KEYS = tuple(KEYS)

        def reset(self) -> None:
            s = self.state
            s.x, s.heading, s.oxygen = 5, -1, FULL_TANK
            s.enemy_wait, s.diver_wait = TOP_LEVEL + 1, DIVER_STEPS

        def play(self, key: int, random: Any) -> None:
            self.spawn(random)
            self.steer(key)
            for i in self.newest_first(SHOT):
                self.move_shot(i)
            for i in self.newest_first(DIVER):
                self.move_diver(i)
            for kind in SUB, FISH:
                for i in self.newest_first(kind):
                    self.move_enemy(kind, i)
            self.move_torpedoes()
            self.breathe()

        def spawn(self, random: Any) -> None:
            s = self.state
            if s.enemy_wait == 0:
                heading = 1 if random.uniform() < 1 / 2 else -1
                kind, y = SUB if random.uniform() < 1 / 3 else FISH, random.integer(1, LAST)
                if not any(
                    s.ys[k, i] == y and s.headings[k, i] != heading
                    for k in (SUB, FISH)
                    for i in range(s.count[k])
                ):
                    self.add(kind, 0 if heading > 0 else LAST, y, heading)
                s.enemy_wait = TOP_LEVEL + 1 - s.level
            if s.diver_wait == 0:
                heading = 1 if random.uniform() < 1 / 2 else -1
                self.add(DIVER, 0 if heading > 0 else LAST, random.integer(1, LAST), heading)
                s.diver_wait = DIVER_STEPS
            s.enemy_wait -= 1
            s.diver_wait -= 1

        def steer(self, key: int) -> None:
            s = self.state
            s.x, s.y = steered(s.x, key, LEFT, RIGHT), steered(s.y, key, UP, DOWN, 0, LAST - 1)
            s.heading = -1 if key == LEFT else 1 if key == RIGHT else s.heading
            if key == FIRE and s.reload == 0:
                self.add(SHOT, s.x, s.y, s.heading)
                s.reload = RELOAD_STEPS
            s.reload = max(s.reload - 1, 0)

        def move_shot(self, i: int) -> None:
            self.swim(SHOT, i)
            x, y = self.place(SHOT, i)
            if not 0 <= x <= LAST or self.destroy(FISH, x, y) or self.destroy(SUB, x, y):
                self.remove(SHOT, i)

        def move_diver(self, i: int) -> None:
            s = self.state
            met = self.meets(DIVER, i)
            self.swim(DIVER, i)
            rescued = (met or self.meets(DIVER, i)) and s.crew < FULL_CREW
            s.crew += rescued
            if rescued or not 0 <= s.xs[DIVER, i] <= LAST:
                self.remove(DIVER, i)

        def move_enemy(self, kind: int, i: int) -> None:
            s = self.state
            met, moved = self.meets(kind, i), self.swim(kind, i)
            rams, (x, y) = self.meets(kind, i), self.place(kind, i)
            if met or rams:
                self.terminated = True
            if kind == SUB:
                s.ages[SUB, i] = (s.ages[SUB, i] + 1) % (TORPEDO_STEPS + 1)
                if s.ages[SUB, i] == 0 and 0 <= x <= LAST:
                    (s.rightward if s.headings[SUB, i] > 0 else s.leftward)[y] |= 1 << x
            if not 0 <= x <= LAST or (moved and not rams and self.destroy(SHOT, x, y)):
                self.remove(kind, i)

        def move_torpedoes(self) -> None:
            s = self.state
            before = s.leftward[s.y] | s.rightward[s.y]
            s.leftward[:], s.rightward[:] = s.leftward >> 1, (s.rightward & 2**LAST - 1) << 1
            if (before | s.leftward[s.y] | s.rightward[s.y]) >> s.x & 1:
                self.terminated = True

        def breathe(self) -> None:
            s = self.state
            surfaces = s.submerged and s.y == 0
            if s.oxygen <= 0 or (surfaces and s.crew == 0):
                self.terminated = True
            if s.y > 0:
                s.oxygen, s.submerged = s.oxygen - 1, True
            elif surfaces and s.crew != 0:
                if s.crew == FULL_CREW:
                    self.reward += SIDE * s.oxygen // FULL_TANK
                    s.crew = 0
                s.oxygen, s.crew, s.submerged = FULL_TANK, s.crew - 1, False
                s.level = min(s.level + self.constants.ramping, TOP_LEVEL)

        def observe(self) -> None:
            s = self.state
            self.light(s.x, s.y, BOW)
            self.light(s.x - s.heading, s.y, STERN)
            self.light_row((1 << SIDE * max(s.oxygen, 0) // FULL_TANK) - 1, LAST, OXYGEN)
            self.light_row(2**LAST - (2**LAST >> max(s.crew, 0)), LAST, ON_BOARD)
            for y in range(SIDE):
                self.light_row(s.leftward[y] | s.rightward[y], y, TORPEDO)
            for kind in KINDS:
                for i in range(s.count[kind]):
                    x, y = self.place(kind, i)
                    self.light(x, y, BODIES[kind])
                    if kind != SHOT:
                        self.light(x - s.headings[kind, i], y, TRAIL)

        def newest_first(self, kind: int) -> range:
            return range(self.state.count[kind] - 1, -1, -1)

        def place(self, kind: int, i: int) -> tuple[int, int]:
            return self.state.xs[kind, i], self.state.ys[kind, i]

        def meets(self, kind: int, i: int) -> bool:
            return self.place(kind, i) == (self.state.x, self.state.y)

        def pace(self, kind: int) -> int:
            """The steps of rest between moves."""
            enemies = max(5 - self.state.level // 2, 2)
            return 0 if kind == SHOT else DIVER_PACE if kind == DIVER else enemies

        def swim(self, kind: int, i: int) -> bool:
            """Moves one cell if the rest is over, and says whether it was."""
            s, moves = self.state, self.state.waits[kind, i] == 0
            s.xs[kind, i] += moves * s.headings[kind, i]
            s.waits[kind, i] = self.pace(kind) if moves else s.waits[kind, i] - 1
            return moves

        def destroy(self, kind: int, x: int, y: int) -> bool:
            """Scores a hit on the oldest of this kind in a cell, if there is one."""
            for i in range(self.state.count[kind]):
                if self.place(kind, i) == (x, y):
                    self.remove(kind, i)
                    self.reward += 1
                    return True
            return False

        def add(self, kind: int, x: int, y: int, heading: int) -> None:
            s, i = self.state, self.state.count[kind]
            if i < ROOM:
                s.xs[kind, i], s.ys[kind, i], s.headings[kind, i] = x, y, heading
                s.waits[kind, i], s.count[kind] = self.pace(kind), i + 1

        def remove(self, kind: int, i: int) -> None:
            s = self.state
            s.count[kind] -= 1
            for column in s.xs, s.ys, s.headings, s.waits, s.ages:
                for later in range(i, s.count[kind]):
                    column[kind, later] = column[kind, later + 1]
                column[kind, s.count[kind]] = 0
