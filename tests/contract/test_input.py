"""Input as users give it works, and bad input is refused by name with nothing lost."""

import contextlib
import re

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torchrl.collectors import Collector
from torchrl.envs import TransformedEnv

import torchrl_warp as tw
from torchrl_warp.runtime.engine import Engine

from .support import NONSTOP, assert_same, collect, future, reacting, stagger


def strided(action):
    return torch.stack([action, action], -1)[..., 0]


def test_actions_of_any_width_and_stride(make):
    env = make()
    actions = env.rand_action().apply(lambda a: a.round().abs() if a.is_floating_point() else a)
    expected = env.step(actions.copy())["next"]
    dtypes = "uint8 int8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64"
    forms = [actions.to(getattr(torch, name)) for name in dtypes.split()]
    forms += [actions.apply(strided), actions.cpu(), actions.float().clone().requires_grad_()]
    for form in forms:
        assert_same(make().step(form)["next"], expected)


def test_continuous_actions_are_clipped(make):
    env = make()
    specs = {key: env.full_action_spec[key] for key in env.action_keys}
    if not all(spec.dtype.is_floating_point for spec in specs.values()):
        pytest.skip("the actions are discrete")
    for sign, edge in (1, "high"), (-1, "low"):
        bound = TensorDict({key: getattr(spec, edge) for key, spec in specs.items()}, [5])
        beyond = bound + sign * 3
        after = make().step(beyond.clone())
        assert_same(after.exclude("next"), beyond)
        # Gymnasium's MountainCarContinuous charges for the action as given.
        expected = make().step(bound)["next"].exclude(*env.reward_keys)
        assert_same(after["next"].exclude(*env.reward_keys), expected)


def bad_values(spec):
    if spec.dtype.is_floating_point:
        return [torch.tensor(torch.nan)]
    beyond = int(spec.nvec.flatten()[-1]) if hasattr(spec, "nvec") else spec.n
    return map(torch.tensor, [beyond, -1, 2**32, 0.5, torch.nan, torch.inf, 1e30])


def spoil(tensordict, key, row, value):
    action = tensordict[key].to(value.dtype, copy=True)
    action[row : row + 1].view(-1)[-1] = value
    return tensordict.set(key, action)


@pytest.mark.parametrize("method", ["step", "step_and_maybe_reset"])
def test_a_bad_action_names_its_key_and_row_and_leaves_the_row_intact(make, method):
    env = make(num_envs=37)
    for key in env.action_keys:
        for value in bad_values(env.full_action_spec[key]):
            tensordict, before = env.reset(), env.get_state()
            spoil(env.rand_action(tensordict), key, 35, value)
            with pytest.raises(ValueError, match=f"row 35.*{re.escape(repr(key))}"):
                getattr(env, method)(tensordict), env.get_state()  # CUDA reports it late
            assert_same(env.get_state()[35], before[35])
    assert env.rollout(3, **NONSTOP).batch_size == (37, 3)


def test_a_bad_action_is_raised_on_every_route(make):
    env = make()
    key = env.action_keys[-1]
    value = next(iter(bad_values(env.full_action_spec[key])))

    def policy(tensordict):
        return spoil(reacting(env)(tensordict), key, 2, value)

    actions = [env.rand_action(), policy(env.reset())]
    frames = {"frames_per_batch": 5, "total_frames": 5}
    for route in (
        lambda: make().rollout(1, policy),
        lambda: make().rollout(1, policy, **NONSTOP),
        lambda: make().rollout(2, actions=actions),
        lambda: make().rollout(2, actions=actions, **NONSTOP),
        lambda: TransformedEnv(make()).rollout(1, policy),
        lambda: next(iter(Collector(make(), policy, **frames))),
        lambda: next(iter(tw.Collector(make(), policy, **frames))),
        lambda: next(iter(tw.Collector(TransformedEnv(make()), policy, **frames))),
    ):
        with pytest.raises(ValueError, match="row 2"):
            route()


def test_every_route_asks_the_device_for_late_errors_before_it_returns(make, monkeypatch):
    """A GPU reports a bad action late. Here a report is always waiting."""

    def report(engine):
        raise ValueError("late")

    monkeypatch.setattr(Engine, "check", report)
    for wrap in lambda env: env, TransformedEnv:
        for options in {}, NONSTOP, {"break_when_all_done": True}:
            with pytest.raises(ValueError, match="late"):
                wrap(make()).rollout(2, **options)
        for collector_class in Collector, tw.Collector:
            with pytest.raises(ValueError, match="late"):
                collector_class(wrap(make()), frames_per_batch=5).rollout()


def test_a_malformed_step_changes_nothing(make):
    env = make()
    good, key = env.rand_action(env.reset()), env.action_keys[-1]
    before, name = env.get_state(), re.escape(repr(key))
    for error, text, bad in [
        (ValueError, f"{name}.*shape", good.copy().set(key, good[key][..., None, None])),
        (KeyError, "action", good.exclude(key)),
        (TypeError, name, good.copy().set(key, good[key].to(torch.complex64))),
        (ValueError, "batch size", good[:3]),
        (ValueError, "_step", good.copy().set("_step", torch.ones(5, 2, dtype=torch.bool))),
        (RuntimeError, "locked", good.copy().lock_()),
        (TypeError, "TensorDict", good[key]),
        (TypeError, "TensorDict", good.to_dict()),
    ]:
        for method in env.step, env.step_and_maybe_reset:
            with pytest.raises(error, match=text):
                method(bad)
    with pytest.raises(ValueError, match="_reset"):
        env.reset(good.copy().set("_reset", torch.ones(5, 2, dtype=torch.bool)))
    assert_same(env.get_state(), before)


@pytest.mark.parametrize("shape", [(5,), (5, 1)])
@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.float32])
def test_a_reset_mask_of_any_dtype(make, dtype, shape):
    env, twin = make(), make()
    mask = torch.tensor([1, 0, 0, 1, 0])
    view = env.reset(stagger(env).set("_reset", mask.to(dtype).view(shape)))
    assert_same(view, twin.reset(stagger(twin).set("_reset", mask.bool().view(5, 1))))


BAD_ARGUMENTS = {
    "num_envs": [0, -1, 2.5, "8", True, None, torch.tensor(2.5), np.ones(2, int)],
    "seed": [1.5, "0", 2**64],
    "episode_length": [0, 2**31, 2.5],
    "reset_pool_size": [-1, 0.5],
    "reset_pool": [{}, 3],
    "env_offset": [-1, 0.5, 2**63, ""],
    "episode_stats": ["False", 2],
    "device": ["gpu", "meta"],
    "episode_lenght": [5],
}


@pytest.mark.parametrize("name", BAD_ARGUMENTS)
def test_a_bad_argument_fails_by_name(make, name):
    for value in BAD_ARGUMENTS[name]:
        with pytest.raises((TypeError, ValueError), match=name):
            make(**{name: value})


def test_a_misspelt_argument_gets_a_suggestion(make):
    with pytest.raises(TypeError, match="did you mean 'num_envs'"):
        make(num_env=3)


def test_a_bad_parameter_fails_by_name_and_changes_nothing(make):
    env = make()
    before = env.params
    for name in before.to_dict():
        for value in torch.nan, "1", [1.0, 2.0], None:
            with pytest.raises((TypeError, ValueError), match=name):
                make(**{name: value})
            with pytest.raises((TypeError, ValueError), match=name):
                env.set_params(**{**(before * 0.5), name: value})
    assert_same(env.params, before)


def test_two_pools_are_refused(make):
    with pytest.raises(ValueError, match="reset_pool or reset_pool_size"):
        make(reset_pool=make().get_state(), reset_pool_size=2)


def test_arguments_may_be_numpy_or_torch_scalars(make):
    for number in np.int32, np.uint64, torch.tensor:
        given = {
            "num_envs": 5,
            "seed": 0,
            "episode_length": 4,
            "env_offset": 0,
            "reset_pool_size": 0,
        }
        env = make(**{name: number(value) for name, value in given.items()})
        assert_same(env.rollout(number(6), **NONSTOP), make().rollout(6, **NONSTOP))


@pytest.mark.parametrize("rows", [10**13, 2**62])
def test_a_batch_too_large_is_refused_with_the_bytes_it_needs(make, rows):
    with pytest.raises(MemoryError, match=r"num_envs.* needs [\d,]{18,} bytes"):
        make(num_envs=rows)


def test_a_missing_gpu_is_an_error(case):
    missing = f"cuda:{torch.cuda.device_count()}"
    with pytest.raises(RuntimeError, match=missing):
        case(device=missing)
    env = case()
    with pytest.raises(RuntimeError, match=missing):
        env.to(missing)
    assert_same(future(env), future(case()))


@contextlib.contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def use(env):
    """A little of everything."""
    start = stagger(env)
    first = env.rollout(3, auto_reset=False, tensordict=start)
    env.set_seed(1)
    env.load_state_dict(env.state_dict())
    frames = {"frames_per_batch": 10, "total_frames": 20}
    batches = [collect(tw.Collector(env, policy, **frames)) for policy in (None, reacting(env))]
    return torch.cat([first, *(batch.exclude("collector") for batch in batches)], 1)


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad, float64_by_default])
def test_torch_modes_change_nothing(make, mode):
    envs = [make(reset_pool_size=3) for _ in range(2)]
    expected = use(envs[0]), use(envs[0])
    with mode():
        envs.append(make(reset_pool_size=3))
        inside = [use(env) for env in envs[1:]]
    for env, batch in zip(envs[1:], inside, strict=True):
        assert_same(batch, expected[0])
        assert_same(use(env), expected[1])


@pytest.mark.parametrize("options", [{}, {"return_same_td": True}])
def test_a_collector_may_enter_and_leave_inference_mode(make, options):
    frames = {"frames_per_batch": 10, "total_frames": 40}
    collector = tw.Collector(make(), **frames, **options)
    batches = iter(collector)
    for index, expected in enumerate(tw.Collector(make(), **frames)):
        with torch.inference_mode(index % 2 == 0):
            assert_same(next(batches), expected)


def test_the_default_device_is_torchs(case, device):
    with torch.device(device):
        assert case().device.type == device


def test_another_default_device_is_ignored_when_one_is_given(make):
    with torch.device("meta"):
        env = make(reset_pool_size=3)
        batch = env.rollout(5, **NONSTOP)
        env.set_state(env.get_state())
    assert_same(batch, make(reset_pool_size=3).rollout(5, **NONSTOP))
