"""Every way to step an environment must give the frames of the manual loop."""

import functools
from collections.abc import Callable

import torch
from tensordict import TensorDictBase
from torchrl.collectors import Collector as StockCollector

from torchrl_warp.checker.trace import Trace, stack, staggered_start
from torchrl_warp.checker.verdict import Judge
from torchrl_warp.collect.collector import Collector
from torchrl_warp.compat.tree import exact_copy
from torchrl_warp.env.base import Env

_MAX_RANDOM_STEPS = 200


def check_routes(judge: Judge, trace: Trace) -> TensorDictBase:
    """Returns what `tw.Collector` collected, with its trajectory ids."""
    actions = trace.actions.to(judge.env.device).unbind(1)
    routes: dict[str, Callable[[Env], TensorDictBase]] = {
        "step_and_maybe_reset": lambda env: _auto_resetting_loop(env, actions),
        "rollout(actions=...)": lambda env: _rollout(env, trace.steps, actions=actions),
        "rollout(policy)": lambda env: _rollout(env, trace.steps, policy=_Playback(actions).act),
        "TorchRL's Collector": lambda env: _collect(StockCollector, env, actions),
        "tw.Collector": lambda env: _collect(Collector, env, actions),
    }
    batches = {}
    for name, route in routes.items():
        batch = batches[name] = route(judge.new_env())
        judge.of(f"{name} against the manual loop", trace).require_equal(
            batch.exclude("collector"), trace.frames
        )
    ours, stock = batches["tw.Collector"], batches["TorchRL's Collector"]
    judge.of("tw.Collector against TorchRL's", trace).require_equal(ours, stock)
    _check_random_routes(judge, min(trace.steps, _MAX_RANDOM_STEPS))
    return ours.cpu()


def _check_random_routes(judge: Judge, steps: int) -> None:
    """With no policy, the kernel draws the actions and runs all the steps in one call."""
    env = judge.new_env()
    expected = env.rollout(steps, env.rand_action, break_when_any_done=False)
    rolled = judge.new_env().rollout(steps, break_when_any_done=False)
    judge.of("rollout() against rand_action").require_equal(rolled, expected)
    frames = env.num_envs * steps
    (collected,) = Collector(judge.new_env(), frames_per_batch=frames, total_frames=frames)
    judge.of("tw.Collector() against rand_action").require_equal(
        collected.exclude("collector"), expected
    )


class _Playback:
    def __init__(self, actions: tuple[TensorDictBase, ...]) -> None:
        self.actions, self.step = actions, 0

    def act(self, tensordict: TensorDictBase) -> TensorDictBase:
        self.step += 1
        return tensordict.update(exact_copy(self.actions[self.step - 1]))


def _auto_resetting_loop(env: Env, actions: tuple[TensorDictBase, ...]) -> TensorDictBase:
    root, frames = staggered_start(env), []
    for action in actions:
        frame, root = env.step_and_maybe_reset(root.update(action))
        frames.append(exact_copy(frame))
    return stack(frames)


def _rollout(env: Env, steps: int, **source: object) -> TensorDictBase:
    start = staggered_start(env)
    return env.rollout(
        steps, auto_reset=False, tensordict=start, break_when_any_done=False, **source
    )


def _collect(
    kind: type[StockCollector], env: Env, actions: tuple[TensorDictBase, ...]
) -> TensorDictBase:
    """In two batches, so that what is carried from one to the next is checked too."""
    steps = len(actions)
    half = env.num_envs * ((steps + 1) // 2)
    playback = _Playback(actions + actions[:1])
    # TorchRL's own copy of each batch would lose the sign of a zero.
    options = {"trust_policy": True, "return_same_td": kind is StockCollector}
    collector = kind(env, playback.act, frames_per_batch=half, total_frames=2 * half, **options)
    # Setting up has reset the environment and called the policy.
    env.set_seed(env.seed)
    staggered_start(env)
    playback.step = 0
    # With `return_same_td`, TorchRL collects on a side stream, and waits neither way.
    wait = functools.partial(torch.get_device_module(env.device).synchronize, env.device)
    wait()
    batches = list(map(exact_copy, collector) if kind is StockCollector else collector)
    wait()
    return torch.cat(batches, 1)[:, :steps]
