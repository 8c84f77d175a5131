"""Mistakes that would otherwise pass silently."""

import pytest
import torch

import torchrl_warp as tw


@pytest.mark.parametrize(
    "name", ["num_envs", "seed", "env_offset", "reset_pool_size", "episode_stats", "num_taggers"]
)
def test_constructor_arguments_that_are_fixed_refuse_assignment(name):
    env = tw.make("TagGridWorld", 4, seed=0, num_taggers=4)
    with pytest.raises(AttributeError, match=f"{name} cannot be assigned"):
        setattr(env, name, 8)
    assert (env.num_envs, env.seed) == (4, 0)


def test_row_numbers_are_no_mask():
    env = tw.make("Pendulum", 4)
    with pytest.raises(ValueError, match="mask must be true or false"):
        env.set_state(env.get_state(), mask=torch.arange(4))


def test_another_environments_state_is_refused():
    env = tw.make("Pendulum", 4)
    before = env.get_state()
    with pytest.raises(ValueError, match="no field 'x'"):
        env.set_state(tw.make("CartPole", 4).get_state())
    assert (env.get_state() == before).all()


def test_reset_points_to_set_seed():
    with pytest.raises(TypeError, match="set_seed"):
        tw.make("Pendulum").reset(seed=3)


def test_params_can_be_given_back():
    env, other = tw.make("Pendulum", 2), tw.make("Pendulum", 2, g=[1, 2])
    env.set_params(other.params, m=3)
    assert (env.g.tolist(), env.m.tolist()) == ([1, 2], [3, 3])
