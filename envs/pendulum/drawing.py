import numpy as np

from torchrl_warp.drawing.canvas import BACKGROUND, BLUE, GREEN, OUTLINE, WHITE, Canvas, Scene


def draw(canvas: Canvas, scene: Scene) -> None:
    theta, length = scene.state.theta, scene.params.l
    canvas.look_at((0, 0), 2.7 * max(length, 1))
    canvas.circles((0, 0), length, OUTLINE, width=0.015)
    canvas.circles((0, length), 0.14, GREEN, width=0.02)
    canvas.line([(0, 0), (-length * np.sin(theta), length * np.cos(theta))], 0.15, BLUE)
    canvas.circles((0, 0), 0.11, WHITE)
    canvas.circles((0, 0), 0.04, BACKGROUND)
