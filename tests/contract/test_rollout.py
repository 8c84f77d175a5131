import itertools
import random

import pytest
import torch
from torchrl.collectors import Collector
from torchrl.envs import SerialEnv, TransformedEnv

import torchrl_warp as tw

from .support import (
    NONSTOP,
    assert_same,
    collect,
    future,
    manual,
    playing,
    random_actions,
    reacting,
    stagger,
    stock_rollout,
)


@pytest.mark.parametrize(("seed", "rows"), list(enumerate([1, 7, 33, 67])))
def test_every_route_gives_the_same_data(make, seed, rows):
    draw = random.Random(seed)
    config = {
        "num_envs": rows,
        "seed": draw.getrandbits(64),
        "episode_length": draw.randint(1, 5),
        "episode_stats": seed % 2,
        "reset_pool_size": draw.choice([0, 3]),
        "env_offset": draw.choice([0, 2**33]),
    }
    steps, frames = 8, {"frames_per_batch": rows * 4, "total_frames": rows * 8}
    for policy in None, reacting(make(**config)):
        expected = manual(make(**config), steps, policy)
        batches = [
            make(**config).rollout(steps, policy, **NONSTOP),
            make(**config).rollout(steps, actions=expected.unbind(1), **NONSTOP),
            stock_rollout(make(**config), steps, policy, **NONSTOP),
            TransformedEnv(make(**config)).rollout(steps, policy, **NONSTOP),
            collect(tw.Collector(make(**config), policy, **frames)),
            collect(tw.Collector(TransformedEnv(make(**config)), policy, **frames)),
        ]
        if policy is not None:
            batches.append(collect(Collector(make(**config), policy, **frames)))
        for batch in batches:
            assert_same(batch.exclude("collector"), expected)


def test_a_horizon_may_end_anywhere_in_the_kernels_write_buffer(make):
    """Small rows are buffered for up to 256 steps, in multiples of 8, before they are written."""
    env = make(num_envs=3, episode_length=11)
    tensordict, steps = env.reset(), []
    for _ in range(290):
        transition, tensordict = env.step_and_maybe_reset(env.rand_action(tensordict))
        steps.append(transition)
    expected = torch.stack(steps, 1)
    for horizon in 1, 2, *range(63, 290, 16), *range(64, 290, 24), *range(65, 290, 8):
        env.set_seed(0)
        assert_same(env.rollout(horizon, **NONSTOP), expected[:, :horizon])
    env.set_seed(0)
    assert_same(env.rollout(290, actions=steps, **NONSTOP), expected)


def test_a_rollout_cut_into_short_kernel_calls_is_the_same(make, monkeypatch):
    whole = make().rollout(9, **NONSTOP)
    early = make().rollout(9)
    monkeypatch.setattr("torchrl_warp.batches.in_kernel._WORK_PER_CALL", {"cpu": 1, "cuda": 1})
    assert_same(make().rollout(9, **NONSTOP), whole)
    assert_same(make().rollout(9, actions=whole.unbind(1), **NONSTOP), whole)
    assert_same(make().rollout(9), early)


OPTIONS = [
    {},
    NONSTOP,
    {"break_when_all_done": True},
    {"set_truncated": True},
    {"set_truncated": True, **NONSTOP},
    {"return_contiguous": True, "storing_device": "cpu", "trust_policy": True, **NONSTOP},
    {"auto_cast_to_device": True, **NONSTOP},
]


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(options) or "default")
def test_options_act_as_in_torchrl(make, options):
    """The batch is the same, and so is the state that it leaves behind."""
    env, twin = make(), make()
    actions = random_actions(env, 7)
    for source, (auto_reset, steps) in itertools.product(
        ["random", "policy", "actions"], [(True, 7), (False, 7), (False, 1), (True, 4)]
    ):
        policy = reacting(env) if source == "policy" else None
        ours, theirs = (
            options | ({} if auto_reset else {"auto_reset": False, "tensordict": stagger(each)})
            for each in (env, twin)
        )
        batch = env.rollout(steps, policy, actions=actions if source == "actions" else None, **ours)
        policy = playing(twin, actions) if source == "actions" else policy
        assert_same(batch, stock_rollout(twin, steps, policy, **theirs))
        assert_same(env.get_state(), twin.get_state())
        assert batch.names == [None, "time"]


@pytest.mark.parametrize("length", [16, 17, 40, 60])
def test_stopping_at_the_first_ending_finds_a_late_one(make, length):
    env, twin = make(episode_length=length), make(episode_length=length)
    assert_same(env.rollout(50), stock_rollout(twin, 50))
    actions = random_actions(env, 50)
    assert_same(env.rollout(50, actions=actions), stock_rollout(twin, 50, playing(twin, actions)))


def test_padding_is_the_same_under_an_empty_transform(make):
    batch = make(episode_length=9).rollout(12, break_when_all_done=True)
    assert batch["next", "done"][:, -1].all()
    assert_same(TransformedEnv(make(episode_length=9)).rollout(12, break_when_all_done=True), batch)


def test_an_environment_may_be_batched_again(make):
    stacked, single = SerialEnv(2, make), make()
    batch = stacked.rollout(9, reacting(stacked), **NONSTOP)
    assert_same(batch[1], single.rollout(9, reacting(single), **NONSTOP))


def test_stopping_early_needs_no_memory_for_the_limit(make):
    assert_same(make().rollout(10**15), make().rollout(4))


def test_a_rollout_continues_from_the_last_step_of_another(make):
    env = make()
    first = env.rollout(4, **NONSTOP)
    saved = first.clone()
    start = env.step_mdp(first[:, -1])
    second = env.rollout(5, auto_reset=False, tensordict=start, **NONSTOP)
    assert_same(torch.cat([first, second], 1), make().rollout(9, **NONSTOP))
    assert_same(first, saved)


def test_actions_come_in_any_container(make):
    env = make()
    actions = random_actions(env, 6)
    expected = manual(make(), 6, playing(env, actions))
    recorded = make().rollout(6, playing(env, actions), **NONSTOP)
    forms = [actions, recorded, list(actions), iter(actions), [step.to_dict() for step in actions]]
    if len(env.action_keys) == 1:
        plain = actions[env.action_key].cpu()
        forms += [plain, list(plain), plain.numpy(), plain.tolist(), plain.double()]
    for form in forms:
        assert_same(make().rollout(6, actions=form, **NONSTOP), expected)
    assert_same(TransformedEnv(make()).rollout(99, actions=actions, **NONSTOP), expected)
    assert_same(make().rollout(99, actions=actions, **NONSTOP), expected)
    assert_same(make().rollout(2, actions=actions, **NONSTOP), expected[:, :2])


def test_a_callback_runs_between_steps(make):
    calls = []
    batch = make().rollout(6, None, lambda env, _: calls.append(env), **NONSTOP)
    assert len(calls) == 5
    assert_same(batch, make().rollout(6, **NONSTOP))


def test_out_receives_the_batch(make):
    expected = make().rollout(6, **NONSTOP)
    out = expected.clone().zero_()
    make().rollout(6, out=out, return_contiguous=True, **NONSTOP)
    assert_same(out, expected)


def test_bad_options_change_nothing(make):
    env = make()
    actions = random_actions(env, 3)
    for error, text, steps, options in [
        (ValueError, "max_steps", 0, {}),
        (TypeError, "max_steps", 2.5, {}),
        (ValueError, "both", 3, {"policy": reacting(env), "actions": actions}),
        (ValueError, "empty", 3, {"actions": []}),
        (TypeError, "one item per step", 3, {"actions": actions.to_dict()}),
        (ValueError, "shape", 3, {"actions": actions[:, :2]}),
        (RuntimeError, "tensordict", 3, {"auto_reset": False}),
        (TypeError, "break_when_any_don", 3, {"break_when_any_don": False}),
        (TypeError, "both", 3, {"break_when_any_done": True, "break_when_all_done": True}),
        (MemoryError, "bytes", 10**14, NONSTOP),
    ]:
        with pytest.raises(error, match=text):
            env.rollout(steps, **options)
    assert_same(future(env), future(make()))


def test_an_iterator_that_runs_out_says_so(make):
    env = make()
    with pytest.raises(ValueError, match="ran out"):
        env.rollout(5, actions=iter(random_actions(env, 3)), **NONSTOP)
