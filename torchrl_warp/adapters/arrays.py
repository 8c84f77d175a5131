"""An environment that takes and gives NumPy arrays."""

import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict

from torchrl_warp import registry
from torchrl_warp.core import checks
from torchrl_warp.core.declaration import Key
from torchrl_warp.env.base import Env
from torchrl_warp.kernels.layout import Leaf
from torchrl_warp.runtime import inputs

Arrays = dict[Key, np.ndarray]

RENDER_FPS = 20


class ArrayEnv:
    """Goes straight to the kernel, unless the environment overrides how it steps."""

    def __init__(self, kind: str | type[Env], render_mode: str | None, /, **config: Any) -> None:
        env = self.env = registry.make(kind, **config)
        self.render_mode, layout = render_mode, env.engine.layout
        # Copies share a seed that the user chose. They leave this one at their first reset.
        self.unshared_seed = env.seed if config.get("seed") is None else None
        self._is_copy = False
        self._actions, self._on_cpu = layout.actions, env.device.type == "cpu"
        self._view, self._next = (
            [leaf.key for leaf in part] for part in (layout.view, layout.next)
        )
        render_modes = [] if type(env).drawing is None else ["rgb_array"]
        if render_mode not in (None, *render_modes):
            raise ValueError(f"render_mode must be in {[None, *render_modes]}, got {render_mode!r}")
        self.metadata = {"render_modes": render_modes, "render_fps": RENDER_FPS}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _is_copy=True)

    def seed(self, seed: int | None) -> int | None:
        """Applies the `seed` of an interface's `reset`. Returns the new seed, if there is one."""
        if seed is not None:
            self.env.set_seed(seed := checks.seed(seed))
        elif self._is_copy and self.env.seed == self.unshared_seed:
            self.env.set_seed(seed := secrets.randbits(63))
            self.unshared_seed = seed
        self._is_copy = False
        return seed

    def reset(self, mask: np.ndarray | None = None) -> Arrays:
        """Restarts the rows in `mask`, and returns what all rows see."""
        env, rows = self.env, self._mask(mask)
        if env.is_native:
            return self._arrays(self._view, env.engine.reset(rows))
        view = env.reset(None if rows is None else TensorDict({"_reset": rows}, env.batch_size))
        return self._arrays(self._view, [view[key] for key in self._view])

    def step(
        self, actions: Sequence[Any], mask: np.ndarray | None = None, *, restart: bool = False
    ) -> Arrays:
        """Steps the rows in `mask` by each group's actions, and returns "next" of all rows.

        With `restart`, the rows that finish begin a new episode afterwards.
        """
        env, rows = self.env, self._mask(mask)
        engine = env.engine
        given = [self._action(*pair) for pair in zip(self._actions, actions, strict=True)]
        if env.is_native:
            return self._arrays(self._next, engine.step(given, rows, restart))
        root = env.stepper.observe().update(env.stepper.action_tree.build(given))
        after = env.step(root if rows is None else root.set("_step", rows))["next"]
        arrays = self._arrays(self._next, [after[key] for key in self._next])
        if restart and arrays["done",].any():
            self.reset(arrays["done",])
        return arrays

    def undo_restart(self, mask: np.ndarray) -> None:
        """Makes the next reset of these rows begin the episode that they have just begun."""
        store = self.env.engine.store
        episode = store.read(("episode",))
        # The environment itself may have been seeded, or given another state, in between.
        just_begun = (episode != 0) & (store.read(("clock",)) == 0)
        store.write(("episode",), episode - 1, just_begun & just_begun.new_tensor(mask))

    def _action(self, leaf: Leaf, value: Any) -> torch.Tensor:
        engine = self.env.engine
        is_ready = (
            self._on_cpu
            and type(value) is np.ndarray
            and value.dtype == (np.float32 if leaf.field.dtype is float else np.int64)
            and value.shape == (engine.rows, *leaf.shape)
            and value.flags.carray
        )
        if is_ready:
            return torch.from_numpy(value)
        return inputs.action(leaf, value, (engine.rows,), engine.device)

    def _mask(self, mask: np.ndarray | None) -> torch.Tensor | None:
        if mask is None:
            return None
        return (
            torch.from_numpy(mask) if self._on_cpu else torch.tensor(mask, device=self.env.device)
        )

    def _arrays(self, keys: list[Key], values: Sequence[torch.Tensor]) -> Arrays:
        """The first of `values`, one for each key."""
        if not self._on_cpu:
            self.env.engine.check()
            values = [value.cpu() for value in values[: len(keys)]]
        return dict(zip(keys, map(torch.Tensor.numpy, values), strict=False))
