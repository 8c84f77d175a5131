"""Pictures of chosen rows, side by side."""

import math
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from torchrl_warp.core import checks
from torchrl_warp.drawing.canvas import Canvas, Scene
from torchrl_warp.drawing.colours import MUTED, OUTLINE
from torchrl_warp.runtime import memory
from torchrl_warp.runtime.engine import Engine

DEFAULT_ROWS = 16


def render(
    engine: Engine,
    draw: Callable[[Canvas, Scene], None],
    config: Mapping[str, Any],
    rows: Any,
    size: int,
    tile: bool,
) -> np.ndarray:
    size, tile = checks.integer("size", size, 16, 4096), checks.flag("tile", tile)
    if rows is None:
        rows = slice(DEFAULT_ROWS if tile else None)
    indices = row_indices(rows, engine.rows)
    what = f"rendering {len(indices):,} rows at size={size}"
    memory.require(what, len(indices) * size * size * 3 * (1 + tile), torch.device("cpu"))

    columns = math.ceil(math.sqrt(len(indices))) if tile else 1
    pictures = np.zeros((math.ceil(len(indices) / columns) * columns, size, size, 3), np.uint8)
    for picture, scene in zip(pictures, _scenes(engine, config, indices), strict=False):
        canvas = Canvas(size)
        draw(canvas, scene)
        if tile:
            _frame(canvas, scene)
        picture[:] = canvas.pixels()
    if not tile:
        return pictures
    grid = pictures.reshape(-1, columns, size, size, 3).swapaxes(1, 2)
    return grid.reshape(-1, columns * size, 3)


def _frame(canvas: Canvas, scene: Scene) -> None:
    """A border, and the row's clock: for people, and so left out of pixel observations."""
    canvas.look_at((0, 0), 2)
    canvas.line([(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)], 1.5 * canvas.pixel, OUTLINE)
    canvas.caption([(str(scene.clock), MUTED)], right=True)


def row_indices(rows: Any, count: int) -> list[int]:
    """The rows meant by an index, a slice, a sequence of indices or a mask."""
    if isinstance(rows, slice):
        rows = range(count)[rows]
    chosen = checks.tensor("rows", rows).cpu()
    if chosen.dtype is torch.bool:
        if chosen.shape not in ((count,), (count, 1)):
            raise ValueError(f"a mask of rows must have shape [{count}], got {list(chosen.shape)}")
        chosen = chosen.flatten().nonzero()
    if chosen.numel() == 0:
        raise ValueError("rows must choose at least one row")
    if chosen.is_floating_point():
        raise TypeError(f"rows must be integers, a slice or a mask, got {rows!r:.80}")
    chosen = chosen.flatten().long()
    inside = (chosen >= -count) & (chosen < count)
    checks.everywhere("rows", inside, chosen, f"indices into {count:,} rows")
    return (chosen % count).tolist()


def _scenes(engine: Engine, config: Mapping[str, Any], indices: list[int]) -> Iterator[Scene]:
    def row(values: Mapping[str, torch.Tensor], i: int) -> SimpleNamespace:
        return SimpleNamespace(**{name: value.numpy()[i] for name, value in values.items()})

    engine.check()
    declaration, store = engine.layout.declaration, engine.store
    state = store.state()[indices].cpu()
    params = {name: store.read(("params", name))[indices].cpu() for name in engine.layout.params}
    episode = state.pop("episode")
    tables = {n: checks.tensor(n, v).cpu().numpy()[()] for n, v in declaration.tables.items()}
    for i in range(len(indices)):
        yield Scene(
            state=row(state, i),
            params=row(params, i),
            tables=SimpleNamespace(**tables),
            constants=SimpleNamespace(**declaration.constants),
            config=SimpleNamespace(**config),
            clock=int(episode["clock"][i]),
            terminated=bool(episode["terminated"][i]),
        )
