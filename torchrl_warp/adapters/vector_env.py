"""A single-agent environment as a Gymnasium `VectorEnv`."""

from typing import Any

import numpy as np
import torch
from gymnasium import vector
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from torchrl_warp.adapters.arrays import ArrayEnv, Arrays
from torchrl_warp.adapters.spaces import Observations, action_space, observation_bounds
from torchrl_warp.core import checks
from torchrl_warp.core.declaration import observation_fields
from torchrl_warp.runtime import inputs


class VectorEnv(vector.VectorEnv):
    """`torchrl_env` is the environment behind it, for its parameters and state."""

    def __init__(self, arrays: ArrayEnv, autoreset_mode: Any) -> None:
        env, render_mode = arrays.env, arrays.render_mode
        declaration = env.engine.layout.declaration
        if (action := declaration.action) is None or declaration.players:
            raise ValueError(f"{type(env).__name__} has several agents: use tw.make_pettingzoo")
        self.torchrl_env, self.num_envs, self.render_mode = env, env.num_envs, render_mode
        self.autoreset_mode = _checked_mode(autoreset_mode)
        self._arrays = arrays
        self.metadata = {**self._arrays.metadata, "autoreset_mode": self.autoreset_mode}
        fields = observation_fields(declaration.observation, action)
        self._observations = Observations(fields, action=action, bounds=observation_bounds(env))
        self._info_names = list(declaration.info)
        self.single_observation_space = self._observations.space()
        self.single_action_space = action_space(action)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._finished = np.zeros(self.num_envs, bool)
        self._last: Arrays = {}
        # Restarting rows as they finish saves a kernel call, but would lose their last picture.
        self._restarts_early = (
            self.autoreset_mode is AutoresetMode.NEXT_STEP and render_mode is None and env.is_native
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Restarts all rows, or those of `options["reset_mask"]`."""
        options = options or {}
        checks.known("reset", "option", options, ["reset_mask"])
        rows = inputs.mask(
            "reset_mask", options.get("reset_mask"), self.num_envs, torch.device("cpu")
        )
        if rows is None or rows.all():
            super().reset(seed=self._arrays.seed(seed))
        elif seed is not None:
            raise ValueError("a seed applies to all rows, so it cannot go with a reset_mask")
        chosen = np.ones(self.num_envs, bool) if rows is None else rows.numpy().flatten()
        if self._restarts_early and (restarted := self._finished & chosen).any():
            self._arrays.undo_restart(restarted)
        view = self._arrays.reset(None if rows is None else chosen)
        self._finished = self._finished & ~chosen
        if self._restarts_early and (waiting := self._finished).any():
            for key, values in view.items():  # they still show their final observation
                values[waiting] = self._last[key][waiting]
        return self._observations.read(view), self._info(view, chosen)

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        mode, final = self.autoreset_mode, {}
        if mode is AutoresetMode.NEXT_STEP:
            seen = after = self._step_or_begin(actions)
        else:
            seen = after = self._arrays.step([actions])
        self._last, self._finished = after, after["done",][:, 0]
        if mode is AutoresetMode.SAME_STEP and self._finished.any():
            seen, final = self._arrays.reset(self._finished), self._final_info(after)
        reward, terminated, truncated = after["reward",], after["terminated",], after["truncated",]
        info = self._info(seen) | final
        return self._observations.read(seen), reward[:, 0], terminated[:, 0], truncated[:, 0], info

    def _step_or_begin(self, actions: Any) -> Arrays:
        """Finished rows sit the step out, and so show their first observation and no reward."""
        if not self._restarts_early and self._finished.any():
            self._arrays.reset(self._finished)
        return self._arrays.step([actions], ~self._finished, restart=self._restarts_early)

    def _info(self, arrays: Arrays, rows: np.ndarray | None = None) -> dict[str, Any]:
        """In Gymnasium's form: beside each entry, "_name" flags the rows that have it."""
        info = {}
        for name in self._info_names:
            info[name] = arrays["info", name]
            info[f"_{name}"] = np.ones(self.num_envs, bool) if rows is None else rows.copy()
        return info

    def _final_info(self, after: Arrays) -> dict[str, Any]:
        final, ended = np.full(self.num_envs, None), self._finished
        for row in np.flatnonzero(ended).tolist():
            final[row] = self._observations.read(after, row)
        return {
            "final_obs": final,
            "_final_obs": ended.copy(),
            "final_info": self._info(after, ended),
            "_final_info": ended,
        }

    def render(self) -> tuple[np.ndarray, ...] | None:
        return tuple(self.torchrl_env.render(tile=False)) if self.render_mode else None

    def close_extras(self, **options: Any) -> None:
        self.torchrl_env.close(raise_if_closed=False)


def _checked_mode(mode: Any) -> AutoresetMode:
    """Takes a member, or its name or value in any case."""
    for known in AutoresetMode:
        if (
            mode is known
            or str(mode).replace("_", "").replace("-", "").lower() == known.value.lower()
        ):
            return known
    values = [known.value for known in AutoresetMode]
    raise ValueError(f"autoreset_mode must be an AutoresetMode or one of {values}, got {mode!r}")
