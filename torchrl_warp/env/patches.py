"""Where TorchRL's own classes would break this library's promises and offer no hook.

Each patch acts only over one of our environments, and leaves all others to the stock method.
"""

import functools
from collections.abc import Callable
from typing import Any

from tensordict import TensorDictBase
from torchrl.collectors import Collector
from torchrl.envs import EnvBase, TransformedEnv

from torchrl_warp.batches import given_actions
from torchrl_warp.compat.internals import base_of
from torchrl_warp.env.base import Env

Method = Callable[..., Any]


def _patch(owner: type, name: str) -> Callable[[Method], Method]:
    """The patch is called with `self`, the base environment and the stock method first."""
    stock = getattr(owner, name)

    def install(patch: Method) -> Method:
        @functools.wraps(stock)
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            base = base_of(self.env if owner is Collector else self)
            if isinstance(base, Env):
                return patch(self, base, stock, *args, **kwargs)
            return stock(self, *args, **kwargs)

        setattr(owner, name, method)
        return patch

    return install


@_patch(TransformedEnv, "rand_action")
def _draw_from_a_changed_spec(
    env: TransformedEnv, base: Env, stock: Method, tensordict: TensorDictBase | None = None
) -> TensorDictBase:
    """TorchRL refuses if the base overrides `rand_action` and a transform changes the spec."""
    if env.full_action_spec == base.full_action_spec:
        return base.rand_action(tensordict)
    return EnvBase.rand_action(env, tensordict)


@_patch(TransformedEnv, "register_collector")
def _tell_the_base_its_worker(
    env: TransformedEnv, base: Env, stock: Method, collector: Collector
) -> None:
    stock(env, collector)
    base.register_collector(collector)


@_patch(TransformedEnv, "rollout")
def _play_every_group_and_check(
    env: TransformedEnv,
    base: Env,
    stock: Method,
    max_steps: int,
    policy: Any = None,
    callback: Any = None,
    **options: Any,
) -> TensorDictBase:
    """TorchRL's `actions=` fills one key, and a GPU's report of a bad action must be read."""
    replays = options.get("actions") is not None and policy is None
    if replays and env.full_action_spec == base.full_action_spec:
        max_steps, policy, _ = given_actions.read(base, options.pop("actions"), max_steps)
    batch = stock(env, max_steps, policy, callback, **options)
    base.engine.check()
    return batch


@_patch(Collector, "rollout")
def _check_before_a_batch_is_returned(collector: Collector, base: Env, stock: Method) -> Any:
    batch = stock(collector)
    base.engine.check()
    return batch
