import numpy as np

import torchrl_warp as tw
from torchrl_warp import colours


def draw(canvas: tw.Canvas, scene: tw.Scene) -> None:
    theta, length = scene.state.theta, scene.params.l
    canvas.look_at((0, 0), 2.7 * max(length, 1))
    canvas.circles((0, 0), length, colours.OUTLINE, width=0.015)
    canvas.circles((0, length), 0.14, colours.GREEN, width=0.02)
    canvas.line([(0, 0), (-length * np.sin(theta), length * np.cos(theta))], 0.15, colours.BLUE)
    canvas.circles((0, 0), 0.11, colours.WHITE)
    canvas.circles((0, 0), 0.04, colours.BACKGROUND)
