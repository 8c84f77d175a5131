"""Pendulum against Gymnasium's own."""

import math

import gymnasium
import numpy as np
import pytest
import torch
from tensordict import TensorDict

from torchrl_warp.envs import Pendulum

ROWS = 9


def step(env, torques):
    return env.step(TensorDict(action=torch.from_numpy(torques), batch_size=[ROWS]))["next"].cpu()


def originals(env, **params):
    peers = [gymnasium.make("Pendulum-v1") for _ in range(ROWS)]
    for row, peer in enumerate(peers):
        peer.reset()
        for name, values in params.items():
            setattr(peer.unwrapped, name, float(np.broadcast_to(values, ROWS)[row]))
    copy_state(env, peers)
    return peers


def copy_state(env, peers):
    state = env.get_state()
    for peer, *values in zip(
        peers, state["theta"].tolist(), state["theta_dot"].tolist(), strict=True
    ):
        peer.unwrapped.state = np.array(values)


def assert_step_matches(env, peers, torques, atol):
    after = step(env, torques)
    results = [peer.step(torque)[:4] for peer, torque in zip(peers, torques, strict=True)]
    observation, reward, terminated, truncated = map(np.array, zip(*results, strict=True))
    np.testing.assert_allclose(after["observation"], observation, atol=atol, rtol=0)
    np.testing.assert_allclose(after["reward"][:, 0], reward, atol=atol, rtol=1e-6)
    assert after["terminated"].flatten().tolist() == terminated.tolist()
    assert after["truncated"].flatten().tolist() == truncated.tolist()


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"g": 9.81},
        {"g": np.linspace(0, 20, ROWS), "m": 2, "l": 0.7, "dt": 0.02, "max_speed": 3},
    ],
)
def test_each_step_of_an_episode(device, params):
    env = Pendulum(ROWS, device=device, seed=0, **params)
    env.reset()
    peers = originals(env, **params)
    torques = np.random.default_rng(0).uniform(-3, 3, (200, ROWS, 1)).astype(np.float32)
    for torque in torques:
        torque[0] = 3 * np.sign(peers[0].unwrapped.state[1])  # spins up to the speed limit
        copy_state(env, peers)
        assert_step_matches(env, peers, torque, atol=2e-6)
    assert env.get_state()["episode", "truncated"].all()


def test_running_freely(device):
    env = Pendulum(ROWS, device=device, seed=1)
    env.reset()
    peers = originals(env)
    for torque in np.random.default_rng(1).uniform(-2, 2, (20, ROWS, 1)).astype(np.float32):
        assert_step_matches(env, peers, torque, atol=1e-4)


def test_angles_of_many_turns(device):
    env = Pendulum(ROWS, device=device)
    env.set_state({"theta": np.linspace(-20, 20, ROWS), "theta_dot": np.linspace(8, -8, ROWS)})
    assert_step_matches(env, originals(env), np.zeros((ROWS, 1), np.float32), atol=2e-6)


def test_starts_are_uniform_over_gymnasiums_ranges(device):
    env = Pendulum(20_000, device=device, seed=0)
    env.reset()
    state = env.get_state().cpu()
    starts = torch.stack([state["theta"] / math.pi, state["theta_dot"]])
    quantiles = torch.linspace(-1, 1, 20_000)
    assert (starts.sort().values - quantiles).abs().max() < 0.03
    assert starts.abs().max() <= 1
    assert starts.corrcoef()[0, 1].abs() < 0.03


def test_the_action_space():
    spec, space = Pendulum().action_spec[0], gymnasium.make("Pendulum-v1").action_space
    assert (spec.low.tolist(), spec.high.tolist()) == (space.low.tolist(), space.high.tolist())
