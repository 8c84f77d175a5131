import numpy as np

import torchrl_warp as tw
from torchrl_warp import colours


def draw(canvas: tw.Canvas, scene: tw.Scene) -> None:
    """Agents are discs with a tail for their velocity, landmarks are rings, and goals have a dot.
    The caption has each speaker's strongest word."""
    state, radii = scene.state, scene.tables.radius
    paints = [(red, green, blue) for red, green, blue in scene.tables.colour.tolist()]
    agents = len(state.velocity)
    edge = max(1.0, float(np.abs(state.position).max())) + 0.2
    canvas.look_at((0, 0.09 * edge), 2.25 * edge)
    canvas.rectangle((-1, -1), (1, 1), colours.SURFACE, rounding=0.03)

    for body in range(agents, len(radii)):
        radius = max(radii[body], 4 * canvas.pixel)
        width = radius if body < scene.constants.solid else 2 * canvas.pixel
        canvas.circles(state.position[body], radius, paints[body], width)
    for goal in np.ravel(getattr(state, "goal", [])):
        canvas.circles(state.position[agents + goal], 2 * canvas.pixel, colours.WHITE)
    for place, velocity, radius, paint in zip(
        state.position, state.velocity, radii, paints, strict=False
    ):
        canvas.line([place, place - 0.25 * velocity], 1.5 * canvas.pixel, paint)
        canvas.circles(place, max(radius, 3 * canvas.pixel), paint)

    messages = zip(getattr(state, "message", []), paints, strict=False)
    canvas.caption([(f"says {said.argmax()}", paint) for said, paint in messages if said.any()])
