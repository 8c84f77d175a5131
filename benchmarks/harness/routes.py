"""The ways to get transitions out of an environment, each as a job to time."""

from collections.abc import Callable
from typing import Any

import torch
from tensordict.nn import TensorDictSequential
from torchrl.collectors import Collector
from torchrl.envs import EnvBase

import torchrl_warp as tw
from benchmarks.harness.cases import HIDDEN
from benchmarks.harness.timing import Job
from torchrl_warp.batches import in_kernel, planner
from torchrl_warp.batches.batch import Batch


def kernel(env: tw.Env, policy: Any, steps: int) -> Job | None:
    """The rollout op alone, writing a whole batch again and again."""
    route = planner.plan(env, policy, {})
    if (pipeline := route.pipeline) is None or (actions := route.actions) is None:
        return None
    start = env.reset()
    batch = Batch(pipeline, steps)
    layout = actions.load_actor()[1] if actions.load_actor else pipeline.layout
    root, after = batch.allocate_leaves(layout.root), batch.allocate_leaves(layout.next, ("next",))
    return Job(
        lambda: in_kernel.run(pipeline, actions, start, range(steps), steps, root, after),
        env.num_envs * steps,
    )


def step_and_maybe_reset(env: EnvBase, policy: Any, steps: int) -> Job:
    """One step a call. Without a policy the first random action is repeated."""
    carried = env.rand_action(env.reset())

    def step() -> None:
        nonlocal carried
        _, carried = env.step_and_maybe_reset(carried if policy is None else policy(carried))

    return Job(step, env.batch_size.numel())


def rollout(env: EnvBase, policy: Any, steps: int) -> Job:
    frames = env.batch_size.numel() * steps
    return Job(lambda: env.rollout(steps, policy, break_when_any_done=False), frames)


def _collect(collector: type[Collector], env: EnvBase, policy: Any, steps: int) -> Job:
    frames = env.batch_size.numel() * steps
    options = {"frames_per_batch": frames, "auto_register_policy_transforms": False}
    return Job(iter(collector(env, policy, **options)).__next__, frames)


def stock_collector(env: EnvBase, policy: Any, steps: int) -> Job:
    return _collect(Collector, env, policy, steps)


def fast_collector(env: EnvBase, policy: Any, steps: int) -> Job:
    return _collect(tw.Collector, env, policy, steps)


ROUTES: dict[str, Callable[[Any, Any, int], Job | None]] = {
    "kernel": kernel,
    "step_and_maybe_reset": step_and_maybe_reset,
    "rollout": rollout,
    "stock Collector": stock_collector,
    "tw.Collector": fast_collector,
}


def make_policy(kind: str, env: tw.Env) -> torch.nn.Module | None:
    if kind == "random":
        return None
    actor = tw.MLPActor(env, HIDDEN)
    return actor if kind == "mlp" else TensorDictSequential(actor)  # which hides it from kernels
