import random

import pytest
import torch
from tensordict import TensorDict
from torchrl.envs import TransformedEnv

import torchrl_warp as tw

from .support import FLAGS, NONSTOP, assert_same, column, future, manual, stagger


def finish(env):
    """Steps until every row is done, and returns the last "next"."""
    tensordict = env.reset()
    for _ in range(env.episode_length):
        after = env.rand_step(tensordict.copy())["next"]
    return after


@pytest.mark.parametrize("episode_stats", [False, True])
def test_a_finished_row_stays_as_it_is_with_zero_reward(make, episode_stats):
    env = make(episode_stats=episode_stats)
    last, state = finish(env), env.get_state()
    assert last["done"].all()
    again = env.rand_step()["next"]
    assert_same(again.exclude(*env.reward_keys), last.exclude(*env.reward_keys))
    assert not any(again[key].any() for key in env.reward_keys)
    assert_same(env.get_state(), state)


@pytest.mark.parametrize("length", [1, 3])
def test_the_time_limit_truncates(make, length):
    batch = make(episode_length=length, episode_stats=True).rollout(10, **NONSTOP)
    assert torch.equal(batch["next", "truncated"], batch["next", "step_count"] == length)
    assert batch["next", "step_count"].max() == length


def test_episode_length_can_change(make):
    env = make()
    env.episode_length = 2
    assert_same(env.rollout(7, **NONSTOP), make(episode_length=2).rollout(7, **NONSTOP))


def test_auto_reset_keeps_the_final_observation_and_reports_the_first(make):
    env, twin = make(), make()
    tensordict, expected = stagger(env), manual(twin, 10, start=stagger(twin))
    for step in expected.unbind(1):
        transition, tensordict = env.step_and_maybe_reset(env.rand_action(tensordict))
        assert_same(transition, step)
        assert not any(tensordict[flag].any() for flag in FLAGS)
    ended = expected["next", "done"].squeeze(-1)
    assert (ended.any(0) & ~ended.all(0)).any()


@pytest.mark.parametrize("wrap", [lambda env: env, TransformedEnv], ids=["bare", "transformed"])
@pytest.mark.parametrize("seed", range(3))
def test_masked_rows_are_as_if_the_call_never_happened(make, wrap, seed):
    """Each row of a batch equals an environment of that row alone, given only the row's calls."""
    draw = random.Random(seed)
    rows = draw.choice([3, 9, 33, 70])
    config = {
        "seed": seed,
        "episode_length": draw.randint(1, 6),
        "episode_stats": draw.random() < 0.5,
        "reset_pool_size": draw.choice([0, 4]),
    }
    base = make(num_envs=rows, **config)
    env = wrap(base)
    alone = {r: make(num_envs=1, env_offset=r, **config) for r in {0, rows // 2, rows - 1}}
    for each in env, *alone.values():
        each.reset()
    for _ in range(16):
        share, resets = draw.choice([0, 0.2, 0.8, 1]), draw.random() < 0.3
        chosen = [draw.random() < share for _ in range(rows)]
        view = base.set_state(base.get_state())
        if resets:
            view = env.reset(view.set("_reset", column(env, chosen)))
        else:
            view = env.step(env.rand_action(view).set("_step", column(env, chosen)[:, 0]))["next"]
        for row, single in alone.items():
            if chosen[row]:
                expected = single.reset() if resets else single.rand_step()["next"]
            else:
                expected = single.set_state(single.get_state())
                if not resets:
                    expected.update(single.full_reward_spec.zero())
            assert_same(view[row : row + 1], expected)
            assert_same(base.get_state()[row : row + 1], single.get_state())


def test_a_masked_reset_reports_the_other_rows_even_if_given_only_the_mask(make):
    env = make()
    before, mask = stagger(env), column(env, [1, 0, 0, 1, 0])
    after = env.reset(TensorDict(_reset=mask, batch_size=[5]))
    assert_same(after[~mask[:, 0]], before[~mask[:, 0]])


def test_a_masked_out_row_may_hold_any_action(make):
    env, twin = make(), make()
    mask = column(env, [1, 0, 1, 1, 1])[:, 0]
    good = twin.rand_action(twin.reset()).set("_step", mask)
    bad = env.rand_action(env.reset()).set("_step", mask)
    for key in env.action_keys:
        bad[key][1] = torch.nan if bad[key].is_floating_point() else -7
    assert_same(env.step(bad)["next"], twin.step(good)["next"])
    assert_same(future(env), future(twin))


@pytest.mark.parametrize("wrap", [lambda env: env, TransformedEnv], ids=["bare", "transformed"])
def test_auto_reset_leaves_masked_rows_alone(make, wrap):
    base = make(episode_length=1)
    env = wrap(base)
    tensordict, before = env.reset(), base.get_state()
    mask = column(env, [1, 0, 1, 0, 0])[:, 0]
    env.step_and_maybe_reset(env.rand_action(tensordict).set("_step", mask))
    assert_same(base.get_state()[~mask], before[~mask])
    assert (base.get_state()["episode", "index"][mask] == 2).all()


@pytest.mark.parametrize("method", ["step", "step_and_maybe_reset"])
def test_a_tensordict_needs_no_device_and_may_have_names(make, method):
    env, twin = make(), make()
    usual = twin.rand_action(twin.reset())
    odd = env.rand_action(env.reset()).clear_device_()
    odd.names = ["row"]
    results = [getattr(e, method)(tensordict) for e, tensordict in ((env, odd), (twin, usual))]
    for got, expected in zip(*(r if isinstance(r, tuple) else (r,) for r in results), strict=True):
        assert_same(got, expected)


def test_an_overridden_step_is_honoured_on_every_route(make):
    plain = make()

    class Doubled(type(plain)):
        def _step(self, tensordict):
            after = super()._step(tensordict)
            return after.update(after.select(*self.reward_keys) * 2)

    def doubled():
        return Doubled(**make.keywords)

    expected = plain.rollout(9, **NONSTOP)
    expected["next"].update(expected["next"].select(*plain.reward_keys) * 2)
    assert_same(doubled().rollout(9, **NONSTOP), expected)
    collector = tw.Collector(doubled(), frames_per_batch=45, total_frames=45)
    assert_same(next(iter(collector)).exclude("collector"), expected)
