"""An environment that takes and gives NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict

from torchrl_warp import inputs
from torchrl_warp.declaration import Key
from torchrl_warp.env import Env

Arrays = dict[Key, np.ndarray]

RENDER_FPS = 20


class ArrayEnv:
    """Goes straight to the kernel, unless the environment overrides how it steps."""

    def __init__(self, env: Env, render_mode: str | None) -> None:
        self.env, layout = env, env.engine.layout
        self._actions = layout.actions
        self._view, self._next = (
            [leaf.key for leaf in part] for part in (layout.view, layout.next)
        )
        render_modes = [] if type(env).drawing is None else ["rgb_array"]
        if render_mode not in (None, *render_modes):
            raise ValueError(f"render_mode must be in {[None, *render_modes]}, got {render_mode!r}")
        self.metadata = {"render_modes": render_modes, "render_fps": RENDER_FPS}

    def reset(self, mask: np.ndarray | None = None) -> Arrays:
        """Restarts the rows in `mask`, and returns what all rows see."""
        env, rows = self.env, self._mask(mask)
        if env.is_native:
            return self._arrays(self._view, env.engine.reset(rows))
        view = env.reset(None if rows is None else TensorDict({"_reset": rows}, env.batch_size))
        return self._arrays(self._view, [view[key] for key in self._view])

    def step(self, actions: Sequence[Any], mask: np.ndarray | None = None) -> Arrays:
        """Steps the rows in `mask` by each group's actions, and returns "next" of all rows."""
        env, rows = self.env, self._mask(mask)
        engine = env.engine
        given = [
            inputs.action(leaf, value, (engine.rows,), engine.device)
            for leaf, value in zip(self._actions, actions, strict=True)
        ]
        if env.is_native:
            return self._arrays(self._next, engine.step(given, rows, auto_reset=False))
        root = env.view_tree.build(engine.observe()).update(env.action_tree.build(given))
        after = env.step(root if rows is None else root.set("_step", rows))["next"]
        return self._arrays(self._next, [after[key] for key in self._next])

    def _mask(self, mask: np.ndarray | None) -> torch.Tensor | None:
        return None if mask is None else torch.from_numpy(mask).to(self.env.engine.device)

    def _arrays(self, keys: list[Key], values: Sequence[torch.Tensor]) -> Arrays:
        self.env.engine.check()
        return {key: value.numpy(force=True) for key, value in zip(keys, values, strict=True)}
