"""TorchRL's `Collector`, with each batch written in place by the kernel."""

import copy
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from tensordict import TensorDictBase
from torchrl.envs import set_exploration_type
from torchrl.modules.utils import get_primers_from_module

from torchrl_warp import checkpoint, memory, trajectory_ids
from torchrl_warp.batch import Batch, Format
from torchrl_warp.env import Env
from torchrl_warp.internals import CollectorHooks, Policy, base_of
from torchrl_warp.rollout import plan_for
from torchrl_warp.tree import flatten

_IDS = ("collector", "traj_ids")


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


class Collector(CollectorHooks):
    """A drop-in subclass of `torchrl.collectors.Collector` that yields the same batches faster.

    Random actions and `MLPActor` run inside the kernel; other policies are called once a step.
    Where `slow_path_reason` is not None, TorchRL's own loop collects instead.
    """

    def __init__(self, create_env_fn: Any, policy: Any = None, **options: Any) -> None:
        if policy is None and options.get("policy_factory") is None:
            policy, options["trust_policy"] = _RandomActions(), True
        if _needs_no_transform(policy):  # TorchRL would still ask for an InitTracker
            options.setdefault("auto_register_policy_transforms", False)
        self._last: TensorDictBase | None = None
        self._restored: tuple[dict[int, list[Any]], list[Any]] | None = None
        super().__init__(create_env_fn, policy, **options)
        self.widen_trajectory_ids()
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

    def iterator(self) -> Iterator[TensorDictBase]:
        if self.return_same_td or self.writes_to_buffer:
            return super().iterator()
        return self.batches(self._own_batch)

    def _own_batch(self) -> TensorDictBase:
        batch = self.rollout()
        is_reused = batch is self.template
        return batch.clone() if is_reused else batch

    @torch.no_grad()
    def rollout(self) -> Any:
        if self._restored is not None:  # not sooner: each iteration begins by dropping them
            pieces, finished = self.unsent_trajectories
            pieces.update(self._restored[0])
            finished += self._restored[1]
            self._restored = None
        if self.slow_path_reason is not None:
            batch = self.stock_rollout()
            if isinstance(env := base_of(self.env), Env):
                env.engine.check()
            return batch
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
        ids = self.carried.get(_IDS).to(env.device, copy=True) if self.track_traj_ids else None
        start = self.carried

        policy = self.acting_policy
        at_random = isinstance(policy, _RandomActions) or self.acts_at_random()
        with self.weights_lock:
            plan = plan_for(env, None if at_random else policy)
            if plan is not None:
                following = batch.fill(plan, start, steps)
        if plan is None:
            start = start.to(env.device).copy()
            following = batch.fill_stepwise(self._stepwise_policy(batch, ids), start, steps)
        env.engine.check()

        if ids is not None:
            numbered = batch.allocate(_IDS, (), torch.int64)
            with self.free_trajectory_id(env.device) as free:
                trajectory_ids.number(batch.values["next", "done"], numbered, ids, free)
            following.set(_IDS, ids)
        self.carried = following
        return batch

    def _stepwise_policy(self, batch: Batch, ids: torch.Tensor | None) -> Policy:
        policy, lock, output_keys = self.acting_policy, self.weights_lock, self.policy_output_keys

        def act(tensordict: TensorDictBase) -> TensorDictBase:
            with lock:
                result = policy(tensordict)
            if result is not tensordict:
                tensordict.update(result, keys_to_update=output_keys)
            return tensordict

        if ids is None or not _may_read(policy, "collector"):
            return act
        return self._with_live_ids(act, batch.values["next", "done"], ids.clone())

    def _with_live_ids(self, policy: Policy, done: torch.Tensor, ids: torch.Tensor) -> Policy:
        """Keeps the ids current at every step, for a policy that may read them."""
        free = torch.tensor(self.next_trajectory_id, device=ids.device)
        scratch = ids.new_empty(len(ids), 1)
        steps = iter(range(-1, done.shape[1]))

        def act(tensordict: TensorDictBase) -> TensorDictBase:
            if (previous := next(steps)) >= 0:
                trajectory_ids.number(done[:, previous].contiguous(), scratch, ids, free)
                tensordict.set(_IDS, ids.clone())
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

    def reset(self, index: Any = None, **options: Any) -> None:
        # TorchRL resets in place, and the policy may still hold what it wrote there.
        self.carried = self.carried.clone()
        super().reset(index, **options)
        if index is None:
            self._restored = None

    def state_dict(self) -> dict[str, Any]:
        """The stock state, with the base environment, the carried TensorDict and its ids."""
        state = super().state_dict()
        # Transforms hand out their live statistics, which would move on without the rest.
        state["env_state_dict"] = copy.deepcopy(state["env_state_dict"])
        state["carried"] = checkpoint.save_tensordict(self.carried)
        unsent = self._restored or self.unsent_trajectories
        state["unsent"] = _map_trajectories(checkpoint.save_tensordict, *unsent)
        if isinstance(env := base_of(self.env), Env):
            state["base_env"] = checkpoint.save(env)
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], **options: Any) -> None:
        """Continues exactly where `state_dict` was taken."""
        if "carried" not in state_dict:
            raise ValueError("the state was not saved by torchrl_warp.Collector")
        env = base_of(self.env)
        is_ours = isinstance(env, Env)
        load_env = checkpoint.prepare_load(env, state_dict["base_env"]) if is_ours else None
        carried = checkpoint.load_tensordict(state_dict["carried"], env.device)
        stored = self.storing_device or env.device
        unsent = _map_trajectories(
            lambda saved: checkpoint.load_tensordict(saved, stored), *state_dict["unsent"]
        )
        # When strict, TorchRL wants a policy state even from a policy that has none.
        options.setdefault("strict", "policy_state_dict" in super().state_dict())
        transforms = copy.deepcopy(state_dict["env_state_dict"])
        super().load_state_dict({**state_dict, "env_state_dict": transforms}, **options)
        if load_env is not None:
            load_env()
        if self.track_traj_ids and _IDS in carried.keys(True):
            self.rewind_trajectory_ids(state_dict)
        elif self.track_traj_ids:
            carried.set(_IDS, self.carried.get(_IDS))
        self.carried, self._restored = carried, unsent


def _map_trajectories(
    convert: Callable[[Any], Any], pieces: dict[int, list[Any]], finished: list[Any]
) -> tuple[dict[int, list[Any]], list[Any]]:
    converted = {number: list(map(convert, held)) for number, held in pieces.items()}
    return converted, list(map(convert, finished))
