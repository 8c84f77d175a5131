import numpy as np

from torchrl_warp.canvas import BLUE, MUTED, RED, Canvas, Scene
from torchrl_warp.envs.arena import draw_arena, draw_tags, stamp

DART = np.array([1.3, -0.9 + 0.9j, -0.4, -0.9 - 0.9j])  # pointing along x
TRAILS = {RED: "#6b3639", BLUE: "#265679"}


def draw(canvas: Canvas, scene: Scene) -> None:
    s, side = scene.state, float(scene.params.grid_length)
    is_tagger = np.arange(len(s.x)) < scene.config.num_taggers
    taggers, runners = s.active & is_tagger, (s.active | s.tagged) & ~is_tagger
    draw_arena(canvas, 0, side, taggers.sum(), (s.active & ~is_tagger).sum())

    # The more agents, the smaller each, so that the floor stays about as clear.
    radius = max(min(0.12 / np.sqrt(len(s.x)), 0.022) * side, 0.7 * canvas.pixel)
    places = np.stack([s.x, s.y], axis=1)
    headings = np.exp(1j * s.heading.astype(float))[:, None]
    trail_ends = places - headings.view(float) * np.minimum(s.speed, 5 * radius)[:, None]

    canvas.circles(places[~s.active & ~s.tagged], 0.4 * radius, MUTED)
    for team, colour in ((runners, BLUE), (taggers, RED)):
        for trail in zip(places[team], trail_ends[team].clip(0, side), strict=True):
            canvas.line(trail, 0.7 * radius, TRAILS[colour])
    reach = scene.params.tagging_distance * side
    if reach > 1.5 * radius:
        canvas.circles(places[taggers], reach, TRAILS[RED], width=canvas.pixel)

    canvas.circles(places[runners], radius, BLUE)
    draw_tags(canvas, places[s.tagged], max(3.5 * radius, 5 * canvas.pixel))
    stamp(canvas, DART * headings[taggers] * 1.7 * radius, places[taggers], RED)
    canvas.circles(places[s.tagged], radius, BLUE)
