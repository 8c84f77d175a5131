"""Each picture has row 0 at the top, and cells one unit apart."""

import numpy as np

import torchrl_warp as tw
from torchrl_warp import colours

BLACK, WOOD, FELT = "#0b0e14", "#c9a163", "#1f7a55"
PLAYERS = colours.RED, colours.YELLOW


def _cells(bits: np.ndarray, stride: int) -> np.ndarray:
    """The set bits' numbers, as (remainder, quotient) by `stride`."""
    words = np.atleast_1d(bits).astype(np.uint64)
    numbers = np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little"))
    return np.stack([numbers % stride, numbers // stride], 1)


def _sides(scene: tw.Scene, mover: int, stride: int) -> list[np.ndarray]:
    """The cells of side 0 and of side 1, if the player to move is on side `mover`."""
    sides = [_cells(scene.state.mine, stride), _cells(scene.state.theirs, stride)]
    return sides[::-1] if mover else sides


def _board(canvas: tw.Canvas, size: int, colour: str, lines: np.ndarray, ink: str) -> None:
    last = size - 1
    canvas.look_at((last / 2, -last / 2), 1.12 * size)
    canvas.rectangle((-0.5, 0.5), (last + 0.5, -last - 0.5), colour, rounding=0.02 * size)
    low, high = (0, last) if len(lines) == size else (-0.45, last + 0.45)
    for at in lines:
        canvas.line([(at, -low), (at, -high)], 0.006 * size, ink)
        canvas.line([(low, -at), (high, -at)], 0.006 * size, ink)


def draw_tic_tac_toe(canvas: tw.Canvas, scene: tw.Scene) -> None:
    _board(canvas, 3, colours.SURFACE, np.arange(2) + 0.5, colours.MUTED)
    crosses, noughts = (cells * (1, -1) for cells in _sides(scene, scene.state.player, 3))
    for centre in crosses:
        for arm in np.array([(0.25, 0.25), (0.25, -0.25)]):
            canvas.line([centre - arm, centre + arm], 0.1, PLAYERS[0])
    canvas.circles(noughts, 0.32, PLAYERS[1], width=0.1)


def draw_connect_four(canvas: tw.Canvas, scene: tw.Scene) -> None:
    canvas.look_at((3, 2.5), 8)
    canvas.rectangle((-0.6, -0.6), (6.6, 5.6), colours.OUTLINE, rounding=0.3)
    canvas.circles(list(np.ndindex(7, 6)), 0.4, colours.BACKGROUND)
    for cells, colour in zip(_sides(scene, scene.state.player, 7), PLAYERS, strict=True):
        canvas.circles(cells[:, ::-1], 0.4, colour)


def draw_othello(canvas: tw.Canvas, scene: tw.Scene) -> None:
    _board(canvas, 8, FELT, np.arange(7) + 0.5, colours.BACKGROUND)
    sides = _sides(scene, scene.state.player, 8)
    for cells, colour in zip(sides, (BLACK, colours.WHITE), strict=True):
        canvas.circles(cells * (1, -1), 0.4, colour)


def draw_go(canvas: tw.Canvas, scene: tw.Scene) -> None:
    size = scene.constants.size
    _board(canvas, size, WOOD, np.arange(size), BLACK)
    sides = _sides(scene, scene.state.moves % 2, size)
    for cells, colour in zip(sides, (BLACK, colours.WHITE), strict=True):
        canvas.circles(cells * (1, -1), 0.46, colour)


def draw_hex(canvas: tw.Canvas, scene: tw.Scene) -> None:
    size, slant = scene.constants.size, np.array([(1, 0), (0.5, -(0.75**0.5))])
    middle = np.full(2, (size - 1) / 2) @ slant
    canvas.look_at(middle, 1.6 * size + 1)
    canvas.rectangle(
        middle - 0.77 * size - 0.3, middle + 0.77 * size + 0.3, colours.MUTED, 0.03 * size
    )
    corners = (np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * (size + 0.6) - 0.8) @ slant
    for edge, colour in enumerate((BLACK, colours.WHITE) * 2):
        canvas.polygon([middle, corners[edge], corners[edge - 3]], colour)
    angles = np.radians(np.arange(30, 390, 60))
    hexagon = np.stack([np.cos(angles), np.sin(angles)], 1)
    centres = np.array(list(np.ndindex(size, size))) @ slant
    for radius, colour in (0.62, colours.OUTLINE), (0.53, WOOD):
        for centre in centres:
            canvas.polygon(centre + radius * hexagon, colour)
    sides = _sides(scene, scene.state.moves % 2, size)
    for cells, colour in zip(sides, (BLACK, colours.WHITE), strict=True):
        canvas.circles(cells @ slant, 0.38, colour)
