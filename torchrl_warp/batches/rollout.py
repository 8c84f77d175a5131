"""`env.rollout`: picks the fastest route that gives what TorchRL's own loop would."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from tensordict import TensorDictBase

from torchrl_warp.batches import given_actions
from torchrl_warp.batches.batch import Batch, KernelActions, run_plan
from torchrl_warp.compat.internals import Policy, as_policy
from torchrl_warp.core import checks
from torchrl_warp.runtime.engine import ActionSource

if TYPE_CHECKING:
    from torchrl_warp.env.base import Env

# Options that only TorchRL's loop serves, when they are set.
_STOCK_ONLY = ("auto_cast_to_device", "break_when_all_done")


def plan_for(env: "Env", policy: Any) -> KernelActions | None:
    """How the kernel can stand in for `policy`, if it can."""
    if policy is None:
        return KernelActions(ActionSource.UNIFORM)
    return policy.plan(env) if hasattr(type(policy), "runs_in_kernel") else None


def rollout(
    env: "Env",
    stock: Callable[..., TensorDictBase],
    max_steps: int,
    policy: Any,
    callback: Any,
    *,
    actions: Iterable[Any] | None = None,
    **options: Any,
) -> TensorDictBase:
    steps = checks.integer("max_steps", max_steps, 1, 2**63 - 1)
    if actions is not None and policy is not None:
        raise ValueError("cannot pass both `policy` and `actions` to rollout()")
    if actions is None:
        plan = plan_for(env, policy)
    else:
        steps, policy, plan = given_actions.read(env, actions, steps)

    stops_early = options.get("break_when_any_done") in (None, True)
    start = options.get("tensordict")
    needs_stock = (
        not env.is_native
        or callback is not None
        or options.get("out") is not None
        or any(options.get(name) for name in _STOCK_ONLY)
        or (stops_early and plan is None)
        or (start is not None and "_step" in start)
    )
    if needs_stock:
        batch = stock(steps, policy, callback, **options)
    else:
        options.pop("break_when_any_done", None)
        batch = _fast_rollout(env, steps, policy, plan, stops_early, **options)
    env.engine.check()
    return batch


def _fast_rollout(
    env: "Env",
    steps: int,
    policy: Any,
    plan: KernelActions | None,
    stops_early: bool,
    *,
    auto_reset: bool = True,
    tensordict: TensorDictBase | None = None,
    set_state: bool = False,
    set_truncated: bool = False,
    trust_policy: bool = False,
    storing_device: Any = None,
    return_contiguous: bool | None = True,
    auto_cast_to_device: bool = False,
    break_when_all_done: bool | None = None,
    out: None = None,
) -> TensorDictBase:
    batch = None if stops_early else Batch(env, steps)  # refused, if too large, before the reset
    if auto_reset:
        start = env.reset(tensordict, set_state=set_state)
    elif tensordict is None:
        raise RuntimeError("tensordict must be provided when auto_reset is False")
    else:
        start = env.maybe_reset(tensordict.copy())
    start = start.to(env.device)

    if batch is None:
        assert plan is not None
        batch = Batch(env, _steps_until_done(env, plan, steps))
        if plan.source is ActionSource.GIVEN:
            plan = KernelActions(
                plan.source, [each[:, : batch.steps].contiguous() for each in plan.inputs]
            )
    # As in TorchRL, rows that finish on the last step are left finished.
    resets = 0 if stops_early else batch.steps - 1
    if plan is None:
        batch.fill_stepwise(_updating(as_policy(policy, env, trust_policy)), start, resets)
    else:
        batch.fill(plan, start, resets)

    result = batch.to_tensordict(env.device)
    if plan is not None and plan.kernel is not None:
        policy.attach_gradients(result)
    if set_truncated:
        result["next", "truncated"][:, -1] = result["next", "done"][:, -1] = True
    return result if storing_device is None else result.to(storing_device)


def _steps_until_done(env: "Env", plan: KernelActions, limit: int) -> int:
    """Finds when the first row will finish, by a trial that writes no batch and is undone."""
    store = env.engine.store
    saved, clock = store.words.clone(), store.read(("clock",))
    taken = 0
    try:
        while taken < limit:
            steps = range(taken, min(2 * taken + 16, taken + 4096, limit))
            run_plan(
                env, plan, steps if plan.source is ActionSource.GIVEN else range(len(steps)), 0
            )
            done = store.read(("terminated",)) | store.read(("truncated",))
            if done.any():
                return max(int((store.read(("clock",)) - clock)[done].min()), 1)
            taken = steps.stop
        return limit
    finally:
        store.words.copy_(saved)


def _updating(policy: Policy) -> Policy:
    def act(tensordict: TensorDictBase) -> TensorDictBase:
        result = policy(tensordict)
        return tensordict if result is tensordict else tensordict.update(result)

    return act
