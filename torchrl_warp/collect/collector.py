"""TorchRL's `Collector`, with each batch written in place by the kernel."""

import weakref
from collections.abc import Iterator
from typing import Any

import torch
from tensordict import TensorDictBase
from torchrl.envs import set_exploration_type
from torchrl.modules.utils import get_primers_from_module

from torchrl_warp.batches.batch import Batch, Format
from torchrl_warp.batches.graphs import CudaGraphs, Replayer
from torchrl_warp.batches.rollout import plan_for
from torchrl_warp.collect.resumable import IDS, ResumableCollector
from torchrl_warp.compat.internals import Policy, base_of
from torchrl_warp.compat.tree import exact_copy, flatten
from torchrl_warp.env.base import Env
from torchrl_warp.postprocs.split import split_trajectories
from torchrl_warp.runtime import memory, trajectory_ids


class _RandomActions:
    """Stands for `policy=None`, which in TorchRL would draw from torch's global generator."""

    def register_collector(self, collector: "Collector") -> None:
        self._collector = weakref.proxy(collector)

    def __call__(self, tensordict: TensorDictBase) -> TensorDictBase:
        return self._collector.env.rand_action(tensordict)


def _may_read(policy: Any, name: str) -> bool:
    in_keys = getattr(policy, "in_keys", None)
    return not in_keys or any(name in key for key in in_keys)


def _needs_no_transform(policy: Any) -> bool:
    if not isinstance(policy, torch.nn.Module) or _may_read(policy, "is_init"):
        return False
    return get_primers_from_module(policy, warn=False, strict=False) is None


class Collector(ResumableCollector):
    """A drop-in subclass of `torchrl.collectors.Collector` that yields the same batches faster.

    Random actions and `MLPActor` run inside the kernel; other policies are called once a step.
    Where `slow_path_reason` is not None, TorchRL's own loop collects instead.

    On CUDA, policies made only of library modules are replayed as a graph. `capture_policy=True`
    vouches that yours does the same Python on every call; False turns graphs off.
    """

    def __init__(
        self,
        create_env_fn: Any,
        policy: Any = None,
        *,
        capture_policy: bool | None = None,
        **options: Any,
    ) -> None:
        if policy is None and (factory := options.pop("policy_factory", None)) is not None:
            policy = factory()  # in a worker, even `policy=None` arrives this way
        if policy is None:
            policy, options["trust_policy"] = _RandomActions(), True
        if options.get("auto_register_policy_transforms") is None and _needs_no_transform(policy):
            options["auto_register_policy_transforms"] = False  # or TorchRL asks for an InitTracker
        self._last: TensorDictBase | None = None
        super().__init__(create_env_fn, policy, **options)
        self.widen_trajectory_ids()
        on_cuda = self.env.device is not None and self.env.device.type == "cuda"
        self.replayer = Replayer(capture_policy, CudaGraphs() if on_cuda else None)
        self._format = None if self.template is None else Format(self.template)
        if isinstance(env := base_of(self.env), Env):
            frames = self.requested_frames_per_batch
            nbytes = frames * env.engine.layout.step_bytes
            memory.require(f"frames_per_batch={frames:,}", nbytes, env.device)

    @property
    def slow_path_reason(self) -> str | None:
        """Why TorchRL's own loop must collect, or None."""
        env = self.env
        if not isinstance(env, Env):
            return f"the environment is a {type(env).__name__}"
        reasons = {
            "the environment overrides how it steps": not env.is_native,
            "the policy is on another device": self.policy_device not in (None, env.device),
            "the policy is compiled or graphed": self.compiled_policy or self.cudagraphed_policy,
            "the policy has no weights yet": self.awaits_weights,
            "there is an interruptor": self.interruptor is not None,
            "the replay buffer takes single steps": self.writes_each_step,
            "the policy writes non-tensor data": self._format and not self._format.is_plain,
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    @property
    def uncaptured_reason(self) -> str | None:
        """Why the last batch that called the policy was no CUDA graph replay, or None if it was."""
        return self.slow_path_reason or self.replayer.reason

    def iterator(self) -> Iterator[TensorDictBase]:
        if self.return_same_td or self.writes_to_buffer:
            if isinstance(env := base_of(self.env), Env):
                env.engine.check()  # TorchRL may enter a side stream without waiting for this one
            return super().iterator()
        return self.batches(self._own_batch)

    def split(self, batch: TensorDictBase) -> TensorDictBase:
        return split_trajectories(batch, prefix="collector")

    def _own_batch(self) -> TensorDictBase:
        batch = self.rollout()
        is_reused = batch is self.template
        return exact_copy(batch) if is_reused else batch

    @torch.no_grad()
    def rollout(self) -> Any:
        self.resume_trajectories()
        if self.slow_path_reason is not None:
            try:
                return self.stock_rollout()
            except KeyboardInterrupt:  # on any other error, TorchRL shuts the collector down
                self.reset()  # the rows, or a transform, may be a step ahead of what is carried
                raise
        if self.pre_collect_hook is not None:
            self.pre_collect_hook()
        if self.reset_at_each_iter:
            self.carried.update(self.env.reset())
            self.start_new_trajectories()
        try:
            with set_exploration_type(self.exploration_type):
                batch = self._collect()
        except BaseException:
            # The rows have moved on, and their steps are lost: go on from there, under new ids.
            self.carried = self.env.view_tree.build_over(self.env.engine.observe(), self.carried)
            self.start_new_trajectories()
            raise
        return self.finish(self._place(batch))

    def _collect(self) -> Batch:
        env, steps = self.env, self.frames_per_batch
        reused = None if self._last is None else flatten(self._last)
        batch = Batch(env, steps, self._format, reused)
        ids = self.carried.get(IDS).to(env.device, copy=True) if self.track_traj_ids else None
        start = self.carried

        policy = self.acting_policy
        at_random = isinstance(policy, _RandomActions) or self.acts_at_random()
        with self.weights_lock:
            plan = plan_for(env, None if at_random else policy)
            if plan is not None:
                following = batch.fill(plan, start, steps)
        if plan is None:
            start = start.to(env.device).copy()
            following = self._fill_stepwise(batch, start, ids)
        env.engine.check()

        if ids is not None:
            numbered = batch.allocate(IDS, (), torch.int64)
            with self.free_trajectory_id(env.device) as free:
                trajectory_ids.number(batch.values["next", "done"], numbered, ids, free)
            following.set(IDS, ids)
        self.carried = following
        return batch

    def _fill_stepwise(
        self, batch: Batch, start: TensorDictBase, ids: torch.Tensor | None
    ) -> TensorDictBase:
        policy, lock, output_keys = self.acting_policy, self.weights_lock, self.policy_output_keys

        def act(tensordict: TensorDictBase) -> TensorDictBase:
            with lock:
                result = policy(tensordict)
            if result is not tensordict:
                tensordict.update(result, keys_to_update=output_keys)
            return tensordict

        if ids is None or not _may_read(policy, "collector"):
            return self.replayer.fill(batch, policy, act, start)
        self.replayer.reason = "the policy may read the trajectory ids"
        informed = self._with_live_ids(act, batch, ids.clone())
        return batch.fill_stepwise(informed, start, batch.steps)

    def _with_live_ids(self, policy: Policy, batch: Batch, ids: torch.Tensor) -> Policy:
        """Keeps the ids current at every step, for a policy that may read them."""
        free = torch.tensor(self.next_trajectory_id, device=ids.device)
        scratch = ids.new_empty(len(ids), 1)

        def act(tensordict: TensorDictBase) -> TensorDictBase:
            if batch.last_done is not None:
                trajectory_ids.number(batch.last_done, scratch, ids, free)
                tensordict.set(IDS, ids.clone())
            return policy(tensordict)

        return act

    def _place(self, batch: Batch) -> TensorDictBase:
        """The batch on the storing device, and with `return_same_td` in the same TensorDict."""
        template, device = self.template, self.storing_device
        result = batch.to_tensordict(device and self.env.device)
        if template is None and self.compact_obs:
            result = result.exclude(*(("next", key) for key in self.env.observation_keys))
        if device not in (None, self.env.device):
            result = result.to(device)
        if not self.return_same_td or template is None:
            return result
        if self._last is None:
            self._last = result
        held = flatten(self._last)
        for key, value in flatten(result).items():
            if value is not held.get(key):
                self._last.set(key, value, inplace=self._last.is_locked)
        return self._last
