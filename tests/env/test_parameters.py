"""Per-row parameters, in every environment."""

import functools
import io
import pickle

import numpy as np
import pytest
import torch
from contract.support import NONSTOP, assert_same, differ, future
from matrix import sampled
from torchrl.collectors import Collector
from torchrl.envs import StepCounter, TransformedEnv

import torchrl_warp as tw

ROWS = 37  # more than one tile of the CPU's, and not a whole number of them
STEPS = 8


@pytest.fixture(params=sampled(n for n, c in tw.registered().items() if c.declared_parameters()))
def make(request, device):
    options = {"num_envs": ROWS, "device": device, "seed": 0, "episode_length": 5}
    options |= {"curriculum": True} if request.param == "SimpleTag" else {}  # or none has effect
    return functools.partial(tw.make, request.param, **options)


def drawn(env, seed=0):
    """Valid values of every parameter that differ from row to row and from the defaults."""
    random, values = np.random.default_rng(seed), {}
    for name, parameter in env.declared_parameters().items():
        typical = parameter.default or (-0.1 if parameter.high == 0 else 0.1)
        typical = parameter.high if parameter.low == 0 and parameter.high else typical
        values[name] = np.float32(typical * random.uniform(0.6, 0.95, env.num_envs))
    return values


def assert_holds(env, values):
    for name, value in values.items():
        np.testing.assert_array_equal(env.params[name].cpu(), np.broadcast_to(value, ROWS), name)


def test_each_row_equals_an_environment_of_its_own(make):
    values = drawn(make())
    batch = make(**values).rollout(STEPS, **NONSTOP)
    assert differ(batch, make().rollout(STEPS, **NONSTOP))
    for row in (0, 1, 31, 32, ROWS - 1):
        own = {name: float(value[row]) for name, value in values.items()}
        alone = make(num_envs=1, env_offset=row, **own).rollout(STEPS, **NONSTOP)
        assert_same(alone, batch[row : row + 1])


def test_a_change_in_mid_episode_leaves_nothing_stale(make):
    """One parameter at a time, so that no other write can refresh what derives from it."""
    env, values = make(), {}
    kernel = env.engine
    for name, value in drawn(env).items():
        env.rollout(2, **NONSTOP)
        state = env.get_state()
        setattr(env, name, value)
        assert_same(env.get_state(), state)
        values[name] = value
        fresh = make(**values)
        fresh.set_state(state)
        assert_same(future(env, STEPS), future(fresh, STEPS))
    assert env.engine is kernel


@pytest.mark.parametrize("collector_class", [tw.Collector, Collector])
def test_a_change_between_batches_reaches_the_next_one(make, collector_class):
    env = make()
    values, batches = drawn(env), {"frames_per_batch": ROWS * 3, "total_frames": -1}
    collector = iter(collector_class(env, env.rand_action, **batches))
    next(collector)
    changed, unchanged = make(**values), make()
    for twin in changed, unchanged:
        twin.set_state(env.get_state())
    env.set_params(**values)
    batch = next(collector)["next"]
    assert_same(batch, future(changed, 3)["next"])
    assert differ(batch, future(unchanged, 3)["next"])


@pytest.mark.parametrize("through_collector", [False, True])
def test_a_change_inside_a_batch_applies_from_that_step(make, through_collector):
    def changing(env):
        def policy(tensordict):
            if env.get_state()["episode", "clock"].max() == 2:
                env.set_params(**drawn(env))
            return env.rand_action(tensordict)

        return policy

    env, twin = make(), make()
    if through_collector:
        batch = next(iter(tw.Collector(env, changing(env), frames_per_batch=ROWS * STEPS)))
    else:
        batch = env.rollout(STEPS, changing(env), **NONSTOP)
    assert_same(batch["next"][:, :2], twin.rollout(2, **NONSTOP)["next"])
    twin.set_params(**drawn(twin))
    assert_same(batch["next"][:, 2:], future(twin, STEPS - 2)["next"])


def test_they_outlast_resets_seeds_and_states(make):
    env = make()
    values, state = drawn(env), env.get_state()
    env.set_params(**values)
    env.rollout(STEPS, **NONSTOP)
    env.set_seed(1)
    env.reset()
    env.set_state(state)
    assert_holds(env, values)
    assert_holds(pickle.loads(pickle.dumps(env)), values)


def test_a_checkpoint_restores_them(make):
    env, other, file = make(), make(seed=1), io.BytesIO()
    values = drawn(env)
    env.set_params(**values)
    env.rollout(3, **NONSTOP)
    torch.save(env.state_dict(), file)
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert_holds(other, values)
    assert_same(future(other), future(env))


def test_values_out_of_bounds_are_refused_by_name_and_row(make):
    env = make()
    before = env.params
    for name, parameter in env.declared_parameters().items():
        bad = [np.inf, -np.inf, np.nan, 1e39]
        bad += [0, -1, 1e-60] if parameter.positive else []  # the last is 0 in float32
        bad += [] if parameter.low is None else [parameter.low - abs(parameter.low) - 1]
        bad += [] if parameter.high is None else [parameter.high + abs(parameter.high) + 1]
        for value in bad:
            values = np.full(ROWS, parameter.default, float)
            values[33] = value
            with pytest.raises(ValueError, match=rf"{name} must be .* at index \[33\]"):
                env.set_params(**drawn(env) | {name: values})
    assert_same(env.params, before)


@pytest.mark.parametrize(
    "given",
    [
        [1, 2, 3],
        (1.0, 2.0, 3.0),
        range(1, 4),
        np.array([3.0, 2.0, 1.0])[::-1],
        np.array([1, 2, 3], np.uint8),
        torch.tensor([[1], [2], [3]]),
        torch.tensor([1, 2, 3], dtype=torch.bfloat16),
        torch.tensor([1.0, 0, 2, 0, 3], requires_grad=True)[::2],
    ],
)
def test_values_in_any_common_form(given, device):
    assert tw.make("Pendulum", 3, device=device, m=given).m.tolist() == [1, 2, 3]


def test_values_are_copied_in_and_out(device):
    given = torch.ones(3, device=device)
    env = tw.make("Pendulum", 3, device=device, m=given)
    for values in given, env.m, env.params["m"]:
        values.mul_(5)
    assert env.m.tolist() == [1, 1, 1]
    env.m *= 2
    assert env.m.tolist() == [2, 2, 2]


def test_a_misspelt_name_is_refused():
    with pytest.raises(TypeError, match="'masspol'; did you mean 'masspole'"):
        tw.make("CartPole").set_params(masspol=1)


def test_they_can_be_set_through_transforms(device):
    env = TransformedEnv(tw.make("Pendulum", 3, device=device), StepCounter())
    env.set_params(g=[1, 2, 3])
    assert env.base_env.g.tolist() == [1, 2, 3]
