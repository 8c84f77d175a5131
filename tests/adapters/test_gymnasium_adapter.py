import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as wrappers
from matrix import BUILT_IN, declaration, sampled

import torchrl_warp as tw
from torchrl_warp.envs import CartPole

SINGLE_AGENT = [n for n in BUILT_IN if not (declaration(n).groups or declaration(n).players)]


class Row(gymnasium.Env):
    """One row of a batch, so that Gymnasium's own vectoriser can say what each mode means."""

    def __init__(self, row, like):
        self.env = CartPole(seed=0, env_offset=row, episode_length=20, device="cpu")
        self.observation_space = like.single_observation_space
        self.action_space = like.single_action_space

    def reset(self, *, seed=None, options=None):
        return self.env.reset()["observation"][0].numpy(), {}

    def step(self, action):
        after = self.env.step(self.env.rand_action().set("action", torch.tensor([action])))["next"]
        flags = (after[name].item() for name in ("reward", "terminated", "truncated"))
        return after["observation"][0].numpy(), *flags, {}


class ThroughPython(CartPole):
    def _step(self, tensordict):
        return super()._step(tensordict)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    ("kind", "render_mode"), [(CartPole, None), (CartPole, "rgb_array"), (ThroughPython, None)]
)
def test_equals_gymnasiums_own_vectoriser(mode, kind, render_mode, device):
    options = {"autoreset_mode": mode, "render_mode": render_mode, "device": device}
    ours = tw.make_gymnasium(kind, num_envs=4, episode_length=20, **options)
    rows = [lambda row=row: Row(row, ours) for row in range(4)]
    theirs = SyncVectorEnv(rows, autoreset_mode=mode)
    np.testing.assert_equal(ours.reset(seed=0), theirs.reset())
    results, expected = [], []
    for actions in np.random.default_rng(0).integers(2, size=(60, 4)):
        results.append(ours.step(actions))
        expected.append(theirs.step(actions))
        done = results[-1][2] | results[-1][3]
        if mode is AutoresetMode.DISABLED and done.any():
            pair = (env.reset(options={"reset_mask": done}) for env in (ours, theirs))
            np.testing.assert_equal(*pair)
    for result in (*results, *expected):
        result[4]["final_obs"] = list(result[4].get("final_obs", []))
    np.testing.assert_equal(results, expected)
    assert all(any(result[flag].any() for result in results) for flag in (2, 3))


@pytest.mark.parametrize("kind", [CartPole, ThroughPython])
@pytest.mark.parametrize(
    "reset",
    [
        lambda env: env.reset(),
        lambda env: env.reset(seed=1),
        lambda env: env.reset(options={"reset_mask": [True, False, False]}),
        lambda env: (env.torchrl_env.set_seed(1), env.reset()),
    ],
)
def test_a_reset_after_the_last_step_uses_up_no_episode(kind, reset, device):
    def play(render_mode):
        limits = {"x_threshold": [1e-6, 1e-6, 2.4]}  # the first two rows end on every step
        env = tw.make_gymnasium(kind, 3, render_mode=render_mode, device=device, **limits)
        env.reset(seed=0)
        assert env.step([0, 0, 0])[2].tolist() == [True, True, False]
        return reset(env), reset(env), [env.step([0, 0, 0]) for _ in range(3)]

    np.testing.assert_equal(play(None), play("rgb_array"))


@pytest.mark.parametrize("name", sampled(SINGLE_AGENT))
def test_spaces_and_wrappers(name):
    env = tw.make_gymnasium(name, num_envs=3, episode_length=4)
    assert env.metadata["autoreset_mode"] is AutoresetMode.NEXT_STEP
    assert env.reset(seed=0)[0] in env.observation_space
    env = wrappers.RecordEpisodeStatistics(env)
    env = wrappers.DictInfoToList(wrappers.NormalizeReward(wrappers.NormalizeObservation(env)))
    env.reset(seed=0)
    infos = [env.step(env.action_space.sample())[4] for _ in range(10)]
    lengths = [info[0].get("episode", {}).get("l", 0) for info in infos]
    assert lengths == [0, 0, 0, 4, 0, 0, 0, 0, 4, 0]
    env.close()


def test_bounds_follow_the_parameters_and_observations_can_be_rescaled():
    env = tw.make_gymnasium("Pendulum", num_envs=2, max_speed=[1, 12])
    assert env.single_observation_space.high.tolist() == [1, 1, 12]
    expected = env.reset(seed=0)[0] / [1, 1, 12]
    rescaled = wrappers.RescaleObservation(env, -1, 1).reset(seed=0)[0]
    np.testing.assert_allclose(rescaled, expected, atol=1e-6)


def test_copies_differ_unless_a_seed_was_given():
    def copies_agree(env):
        first, second = (pickle.loads(pickle.dumps(env)).reset()[0] for _ in range(2))
        return np.array_equal(first, second)

    env = tw.make_gymnasium("CartPole")
    assert not copies_agree(env)
    env.reset(seed=0)
    assert copies_agree(env)
    assert copies_agree(tw.make_gymnasium("CartPole", seed=0))


def test_actions_in_any_form_and_a_bad_one_loses_nothing():
    env = tw.make_gymnasium("CartPole", num_envs=2)
    env.reset(seed=0)
    expected = env.step(np.array([0, 1]))[0]
    for actions in (
        [0, 1],
        np.array([1, 0])[::-1],
        np.array([0, 1], np.int8),
        torch.tensor([0, 1]),
    ):
        env.reset(seed=0)
        with pytest.raises(ValueError, match="row 1"):
            env.step(np.array([0, 2]))
        np.testing.assert_equal(env.step(actions)[0], expected)


def test_the_last_picture_of_an_episode_is_drawn():
    env = tw.make_gymnasium("Pendulum", num_envs=2, episode_length=1, render_mode="rgb_array")
    env.reset(seed=0)
    env.step(np.zeros((2, 1)))
    assert env.torchrl_env.get_state()["episode", "truncated"].all()
    np.testing.assert_equal(env.render(), tuple(env.torchrl_env.render(tile=False)))


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="make_pettingzoo"):
        tw.make_gymnasium("TagGridWorld")
    with pytest.raises(ValueError, match="autoreset_mode"):
        tw.make_gymnasium("CartPole", autoreset_mode="never")
    with pytest.raises(ValueError, match="render_mode"):
        tw.make_gymnasium("CartPole", render_mode="human")
    with pytest.raises(TypeError, match="episode_length"):
        tw.make_gymnasium("CartPole", max_episode_steps=5)
    env = tw.make_gymnasium("CartPole", num_envs=2, autoreset_mode="same_step")
    with pytest.raises(TypeError, match="'low'"):
        env.reset(options={"low": 0})
    with pytest.raises(ValueError, match="reset_mask"):
        env.reset(seed=0, options={"reset_mask": [True, False]})
    with pytest.raises(ValueError, match="shape"):
        env.step(np.zeros(3, int))


def test_the_extras_are_optional():
    code = """import sys; sys.modules["gymnasium"] = sys.modules["pettingzoo"] = None
import torchrl_warp as tw; tw.make_pettingzoo("TagGridWorld")"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'torchrl_warp[pettingzoo]'" in result.stderr
