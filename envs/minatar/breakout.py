from typing import Any, ClassVar

import numpy as np

import torchrl_warp as tw
from torchrl_warp import colours

from .console import (
    CELL,
    HEADING,
    LAST,
    LEFT,
    NOTHING,
    RIGHT,
    SIDE,
    Game,
    GameRules,
    steered,
)

PADDLE, BALL, TRAIL, BRICK = range(4)
TOP, LAYERS = 1, 3  # of the wall


class MinAtarBreakout(Game):
    """MinAtar's Breakout: a paddle keeps a ball bouncing against a wall of bricks."""

    palette = colours.BLUE, colours.WHITE, colours.OUTLINE, colours.RED
    fields: ClassVar = {
        **dict.fromkeys(["paddle", "x", "y", "trail_x", "trail_y"], CELL),
        **dict.fromkeys(["dx", "dy"], HEADING),
        "bricks": tw.Field((LAYERS, SIDE), np.uint8, 0, 1),
        "at_brick": tw.Field((), bool),
    }

    class Rules(GameRules):
        MINIMAL_KEYS = NOTHING, LEFT, RIGHT

        def reset(self) -> None:
            s = self.state
            s.x, s.dx = (LAST, -1) if self.random().integer(2) else (0, 1)
            s.y, s.dy, s.paddle = 3, 1, 4
            s.trail_x, s.trail_y = s.x, s.y
            s.bricks[:] = 1

        def play(self, key: int, random: Any) -> None:
            s = self.state
            s.paddle = steered(s.paddle, key, LEFT, RIGHT)
            x, y = s.x + s.dx, s.y + s.dy
            if not 0 <= x <= LAST:
                x, s.dx = s.x, -s.dx
            at_brick = TOP <= y < TOP + LAYERS and s.bricks[y - TOP, x] == 1
            bounces = y < 0
            if at_brick and not s.at_brick:  # straight after one brick, the ball goes through more
                s.bricks[y - TOP, x], self.reward, bounces = 0, 1, True
            elif y >= LAST:
                if not s.bricks.any():
                    s.bricks[:] = 1
                bounces = s.paddle in (s.x, x)
                if bounces and s.paddle != s.x:  # the paddle's corner sends it back
                    s.dx = -s.dx
                self.terminated = not bounces
            s.trail_x, s.trail_y, s.x, s.at_brick = s.x, s.y, x, at_brick
            s.y, s.dy = (s.y, -s.dy) if bounces else (min(y, LAST), s.dy)

        def observe(self) -> None:
            s = self.state
            self.observation[TOP : TOP + LAYERS, :, BRICK] = s.bricks
            self.light(s.paddle, LAST, PADDLE)
            self.light(s.x, s.y, BALL)
            self.light(s.trail_x, s.trail_y, TRAIL)
