import numpy as np

from torchrl_warp.drawing.canvas import BLUE, GREEN, MUTED, WHITE, YELLOW, Canvas, Scene


def draw(canvas: Canvas, scene: Scene) -> None:
    s, p = scene.state, scene.params
    angles = np.array([s.theta1, s.theta1 + s.theta2])
    links = np.array([np.sin(angles), -np.cos(angles)]) * [p.LINK_LENGTH_1, p.LINK_LENGTH_2]
    elbow, tip = links.T.cumsum(axis=0)
    reach = p.LINK_LENGTH_1 + p.LINK_LENGTH_2

    canvas.look_at((0, 0), 2.4 * reach)
    canvas.line([(-reach, reach / 2), (reach, reach / 2)], 0.025, GREEN)
    canvas.line([(0, 0), elbow], 0.18, BLUE)
    canvas.line([elbow, tip], 0.18, GREEN if scene.terminated else BLUE)
    canvas.circles((0, 0), 0.14, MUTED)
    canvas.circles(elbow, 0.14, YELLOW)  # the motor
    canvas.circles(tip, 0.06, WHITE)
