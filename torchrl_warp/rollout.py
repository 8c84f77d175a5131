"""`env.rollout`: picks the fastest route that gives what TorchRL's own loop would."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from tensordict import TensorDictBase

from torchrl_warp import checks, inputs
from torchrl_warp.batch import Batch, Plan, run_plan
from torchrl_warp.engine import Source
from torchrl_warp.internals import Policy, as_policy
from torchrl_warp.tree import find

if TYPE_CHECKING:
    from torchrl_warp.env import Env

# Options that only TorchRL's loop serves, when they are set.
_STOCK_ONLY = ("auto_cast_to_device", "break_when_all_done")


def plan_for(env: "Env", policy: Any) -> Plan | None:
    """How the kernel can stand in for `policy`, if it can."""
    if policy is None:
        return Plan(Source.UNIFORM)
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
    if isinstance(actions, TensorDictBase) and actions.names[1:] == ["time"]:
        actions = actions.transpose(0, 1)  # a recorded batch, whose items would be its rows
    if actions is None:
        plan = plan_for(env, policy)
    elif hasattr(actions, "__len__"):
        stacked = _stack_actions(env, actions, steps)
        plan, steps = Plan(Source.GIVEN, stacked), stacked[0].shape[1]
        policy = _replay(env, _by_step(env, stacked))
    else:  # an iterator may be endless, or look at the environment
        plan, policy = None, _replay(env, actions)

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
    plan: Plan | None,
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
        if plan.source is Source.GIVEN:
            plan = Plan(plan.source, [each[:, : batch.steps].contiguous() for each in plan.inputs])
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


def _steps_until_done(env: "Env", plan: Plan, limit: int) -> int:
    """Finds when the first row will finish, by a trial that writes no batch and is undone."""
    store = env.engine.store
    saved, clock = store.words.clone(), store.read(("clock",))
    taken = 0
    try:
        while taken < limit:
            steps = range(taken, min(2 * taken + 16, taken + 4096, limit))
            run_plan(env, plan, steps if plan.source is Source.GIVEN else range(len(steps)), 0)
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


def _group_actions(env: "Env", item: Any) -> Sequence[Any]:
    """One step's actions, by group."""
    leaves = env.engine.layout.actions
    if isinstance(item, Mapping):
        return [find(item, leaf.key) for leaf in leaves]
    if len(leaves) > 1:
        keys = ", ".join(map(inputs.display, leaves))
        raise ValueError(f"each item of `actions` must be a TensorDict with {keys}")
    return [item]


def _stack_actions(env: "Env", actions: Any, limit: int) -> list[torch.Tensor]:
    """Each group's actions as one new `[rows, steps, ...]` tensor."""
    leaves, rows, steps = env.engine.layout.actions, env.num_envs, min(len(actions), limit)
    if steps == 0:
        raise ValueError("`actions` is empty")
    if isinstance(actions, Mapping) and not isinstance(actions, TensorDictBase):
        raise TypeError("`actions` must have one item per step, which a dict does not")
    if isinstance(actions, torch.Tensor | TensorDictBase):
        pairs = zip(leaves, _group_actions(env, actions[:steps]), strict=True)
        by_time = [inputs.action(leaf, value, (steps, rows), env.device) for leaf, value in pairs]
        return [
            each.transpose(0, 1).clone(memory_format=torch.contiguous_format) for each in by_time
        ]
    items = [_group_actions(env, item) for item in itertools.islice(actions, steps)]
    return [
        torch.stack([inputs.action(leaf, item[g], (rows,), env.device) for item in items], 1)
        for g, leaf in enumerate(leaves)
    ]


def _by_step(env: "Env", stacked: Sequence[torch.Tensor]) -> Iterable[TensorDictBase]:
    for step in range(stacked[0].shape[1]):
        yield env.action_tree.build([each[:, step] for each in stacked])


def _replay(env: "Env", actions: Iterable[Any]) -> Policy:
    """A policy that plays `actions` back. TorchRL's own fills only the first group."""
    items, leaves = iter(actions), env.engine.layout.actions

    def act(tensordict: TensorDictBase) -> TensorDictBase:
        if (item := next(items, None)) is None:
            raise ValueError("`actions` ran out before max_steps")
        for leaf, value in zip(leaves, _group_actions(env, item), strict=True):
            tensordict.set(leaf.key, inputs.action(leaf, value, (env.num_envs,), env.device))
        return tensordict

    return act
