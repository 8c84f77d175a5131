import numpy as np

import torchrl_warp as tw
from torchrl_warp import colours
from torchrl_warp.envs.arena import draw_arena, draw_tags, stamp

DART = np.array([1.3, -0.9 + 0.9j, -0.4, -0.9 - 0.9j])  # pointing along x
DIM_RED, DIM_BLUE = "#6b3639", "#265679"


def draw(canvas: tw.Canvas, scene: tw.Scene) -> None:
    s, side = scene.state, float(scene.params.grid_length)
    is_tagger = np.arange(len(s.x)) < scene.config.num_taggers
    taggers, runners = s.active & is_tagger, (s.active | s.tagged) & ~is_tagger
    draw_arena(canvas, 0, side, taggers.sum(), (s.active & ~is_tagger).sum())

    # The more agents, the smaller each, so that the floor stays about as clear.
    radius = max(min(0.12 / np.sqrt(len(s.x)), 0.022) * side, 0.7 * canvas.pixel)
    dart = np.clip(4.5 * canvas.pixel, 1.7 * radius, 2.8 * radius)
    places = np.stack([s.x, s.y], axis=1)
    headings = np.exp(1j * s.heading.astype(float))[:, None]
    trail_ends = places - headings.view(float) * np.minimum(s.speed, 5 * radius)[:, None]

    canvas.circles(places[~s.active & ~s.tagged], 0.4 * radius, colours.MUTED)
    if radius > 2 * canvas.pixel:  # in a crowd, trails would only be clutter
        for i in np.flatnonzero(taggers | runners):
            trail = [places[i], trail_ends[i].clip(0, side)]
            canvas.line(trail, 0.7 * radius, DIM_RED if is_tagger[i] else DIM_BLUE)
    reach = scene.params.tagging_distance * side
    if reach > 1.5 * dart:
        canvas.circles(places[taggers], reach, DIM_RED, width=canvas.pixel)

    canvas.circles(places[runners], radius, colours.BLUE)
    draw_tags(canvas, places[s.tagged], 2.4 * dart)
    stamp(canvas, DART * headings[taggers] * dart, places[taggers], colours.RED)
    canvas.circles(places[s.tagged], radius, colours.BLUE)
