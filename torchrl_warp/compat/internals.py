"""Every use of TorchRL's and TensorDict's private names. tests/compat covers each."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.collectors import Collector
from torchrl.envs import EnvBase, TransformedEnv
from torchrl.envs.utils import _make_compatible_policy

Policy = Callable[[TensorDictBase], TensorDictBase]
Unsent = tuple[dict[int, list[Any]], list[Any]]


def entries(tensordict: TensorDict) -> dict[str, Any]:
    """The dict behind a plain TensorDict. Whoever writes to it keeps shapes and devices right."""
    return tensordict._tensordict


def new_tensordict(
    values: dict[str, Any], shape: torch.Size, device: torch.device | None, names: Any = None
) -> TensorDict:
    """Builds a TensorDict without checking its values, ten times faster than the constructor."""
    return TensorDict._new_unsafe(values, shape, device, names, nested=False)


def accepts_entries(tensordict: TensorDictBase, shape: torch.Size, device: torch.device) -> bool:
    """Whether writing to `entries` does all that `set` would, for values of this batch."""
    return (
        type(tensordict) is TensorDict
        and tensordict._batch_size == shape
        and tensordict._device == device
        and tensordict._td_dim_names is None
        and not tensordict._is_locked
    )


def _may_have_private_keys(tensordict: TensorDictBase) -> bool:
    return type(tensordict) is not TensorDict or any(
        name.startswith("_") or (type(value) is not torch.Tensor and _may_have_private_keys(value))
        for name, value in entries(tensordict).items()
    )


def as_policy(policy: Any, env: EnvBase, trust: bool) -> Policy:
    """Wraps a module of plain tensors as `EnvBase.rollout` does."""
    spec = env.observation_spec
    return _make_compatible_policy(policy, spec, env=env, fast_wrap=True, trust_policy=trust)


def base_of(env: EnvBase) -> EnvBase:
    return base_of(env.base_env) if isinstance(env, TransformedEnv) else env


class EnvHooks(EnvBase):
    """Gives public names to the parts of `EnvBase` that a native environment needs."""

    _supports_set_state = True

    def step_and_restart(self, tensordict: TensorDictBase) -> tuple[TensorDictBase, TensorDictBase]:
        raise NotImplementedError

    def _step_and_maybe_reset(
        self, tensordict: TensorDictBase
    ) -> tuple[TensorDictBase, TensorDictBase]:
        return self.step_and_restart(tensordict)

    def generic_step_and_restart(
        self, tensordict: TensorDictBase
    ) -> tuple[TensorDictBase, TensorDictBase]:
        """TorchRL's own `step`, `step_mdp` and masked `reset`."""
        return super()._step_and_maybe_reset(tensordict)

    @property
    def has_step_hooks(self) -> bool:
        return self._post_step_mdp_hooks is not None

    def __getstate__(self) -> dict[str, Any]:
        unpicklable = ("_collector", "_compiled_step_and_maybe_reset")
        state = {k: v for k, v in super().__getstate__().items() if k not in unpicklable}
        return {**state, "_cache": {}}


# Methods whose override the fast paths would skip.
STEPPING_METHODS = (
    *("_step", "_reset", "step", "reset", "maybe_reset", "step_mdp", "rand_action"),
    *("_step_and_maybe_reset", "step_and_maybe_reset"),
)


class CollectorHooks(Collector):
    """Gives public names to the parts of `Collector` that a faster `rollout` needs."""

    _final_rollout: TensorDictBase
    _template_is_full = False
    split_trajs: bool

    @property
    def carried(self) -> TensorDictBase:
        """The TensorDict that the next step starts from."""
        return self._carrier

    @carried.setter
    def carried(self, tensordict: TensorDictBase) -> None:
        self._carrier = tensordict.clear_device_() if self._carrier_has_no_device else tensordict

    @property
    def template(self) -> TensorDictBase | None:
        """Zeros with the keys, shapes and dtypes of a batch, if the stock collector fixes them."""
        return self._final_rollout if self._use_buffers else None

    def _maybe_make_final_rollout(self, make_rollout: bool) -> None:
        # The fast path reads only the template's layout, so one step of it stands for all.
        steps, self.frames_per_batch = self.frames_per_batch, 1  # type: ignore[has-type]
        try:
            super()._maybe_make_final_rollout(make_rollout)
        finally:
            self.frames_per_batch = steps
        if make_rollout:
            self._final_rollout = self._final_rollout.expand(*self.env.batch_size, steps)
            self._final_rollout.refine_names(..., "time")

    def stock_rollout(self) -> TensorDictBase | None:
        if self._use_buffers and not self._template_is_full:
            self._final_rollout, self._template_is_full = self._final_rollout.clone(), True
        return super().rollout()

    @property
    def writes_each_step(self) -> bool:
        return self.writes_to_buffer and not self.extend_buffer

    @property
    def writes_to_buffer(self) -> bool:
        return self.replay_buffer is not None and not self._ignore_rb

    @property
    def awaits_weights(self) -> bool:
        """Whether the policy was built on the meta device, so that its outputs are unknown."""
        return getattr(self, "_final_rollout_needs_init", False)

    @property
    def acting_policy(self) -> Policy:
        return self._wrapped_policy

    @property
    def policy_output_keys(self) -> Any:
        return self._policy_output_keys

    @property
    def weights_lock(self) -> Any:
        return self._weight_update_lock

    def acts_at_random(self) -> bool:
        return self._should_use_random_frames()

    def start_new_trajectories(self) -> None:
        self._start_new_trajectories()

    @property
    def next_trajectory_id(self) -> int:
        return int(self._traj_pool._traj_id)

    @contextlib.contextmanager
    def free_trajectory_id(self, device: torch.device) -> Iterator[torch.Tensor]:
        """Lends the counter of unused ids, which workers may share, to be advanced in place."""
        pool = self._traj_pool
        with pool.lock:
            free = pool._traj_id.to(device, torch.int64)
            yield free
            pool._traj_id.copy_(free)

    def widen_trajectory_ids(self) -> None:
        """TorchRL counts in 32 bits, which a fast environment can use up in minutes."""
        pool = self._traj_pool
        if isinstance(pool.lock, contextlib.nullcontext):
            pool._traj_id = pool._traj_id.long()

    def rewind_trajectory_ids(self, state: Mapping[str, Any]) -> None:
        """Undoes the fresh ids that the stock `load_state_dict` takes."""
        self._traj_pool.load_state_dict(state["traj_pool"])

    @property
    def unsent_trajectories(self) -> Unsent:
        """What `trajs_per_batch` holds back: the pieces of open ones by id, and finished ones."""
        return getattr(self, "_traj_assembly", None) or ({}, [])

    def finish(self, batch: TensorDictBase) -> TensorDictBase:
        self._record_stepped_frames(batch.numel())
        return self._maybe_set_truncated(batch)

    def split(self, batch: TensorDictBase) -> TensorDictBase:
        raise NotImplementedError

    def _postproc(self, batch: TensorDictBase) -> TensorDictBase:
        if not self.split_trajs:
            # With no postproc, TorchRL only drops private keys, and is slow to find none.
            has_work = self.postproc is not None or _may_have_private_keys(batch)
            return super()._postproc(batch) if has_work else batch
        self.split_trajs = False  # TorchRL's own split takes quadratic time
        try:
            return super()._postproc(self.split(batch))
        finally:
            self.split_trajs = True

    def batches(self, collect: Callable[[], TensorDictBase]) -> Iterator[TensorDictBase]:
        """The stock loop, without its copy of each batch."""
        while self._frames < self.total_frames:
            self._iter += 1
            yield self._deliver(collect())

    def _deliver(self, batch: TensorDictBase) -> TensorDictBase:
        self._increment_frames(batch.numel())
        with self._weight_update_lock:
            batch = self._postproc(batch)
        if self.post_collect_hook is not None:
            self.post_collect_hook(batch)
        return batch
