import numpy as np
import pytest

import torchrl_warp as tw
from adapters.test_gymnasium_adapter import Row

sb3 = pytest.importorskip("stable_baselines3")


def test_ppo_learns_cartpole(set_threads):
    from stable_baselines3.common.evaluation import evaluate_policy

    set_threads(1)
    envs = sb3.common.vec_env.VecMonitor(tw.make_sb3("CartPole", 64))
    options = {"n_steps": 32, "batch_size": 512, "learning_rate": 3e-3, "gamma": 0.98}
    model = sb3.PPO("MlpPolicy", envs, seed=0, device="cpu", **options)
    assert evaluate_policy(model, envs, 64, deterministic=False)[0] < 40
    assert evaluate_policy(model.learn(30_000), envs, 64)[0] > 300


def test_equals_sb3s_own_vectoriser(device):
    ours = tw.make_sb3("CartPole", 4, episode_length=20, device=device)
    like = tw.make_gymnasium("CartPole")
    theirs = sb3.common.vec_env.DummyVecEnv([lambda row=row: Row(row, like) for row in range(4)])
    ours.seed(0)
    np.testing.assert_equal(ours.reset(), theirs.reset())
    actions = np.random.default_rng(0).integers(2, size=(60, 4))
    results, expected = ([envs.step(each) for each in actions] for envs in (ours, theirs))
    for *_, done, infos in expected:
        for row in np.flatnonzero(~done):
            assert infos[row].pop("TimeLimit.truncated") is False
    np.testing.assert_equal(results, expected)
    endings = {info.get("TimeLimit.truncated") for *_, infos in results for info in infos}
    assert endings == {None, False, True}


def test_parameters_are_the_rows_attributes():
    envs = tw.make_sb3("Pendulum", 3, render_mode="rgb_array")
    envs.set_attr("g", 2, indices=[0, 2])
    envs.set_attr("episode_length", 7)
    assert envs.get_attr("g") == envs.torchrl_env.g.tolist() == [2, 10, 2]
    assert envs.get_attr("episode_length", 1) == [7]
    assert envs.render().shape == (512, 512, 3)
    assert not envs.has_attr("gravity")
    for name, rows in ("gravity", None), ("episode_length", 0):
        with pytest.raises(AttributeError, match=f"cannot set '{name}'"):
            envs.set_attr(name, 1, rows)
    with pytest.raises(AttributeError, match="torchrl_env"):
        envs.env_method("get_state")
