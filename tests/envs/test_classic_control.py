"""The classic-control environments against Gymnasium itself."""

import gymnasium
import numpy as np
import pytest
import torch

import torchrl_warp as tw

ROWS = 256
IDS = {
    "Acrobot": "Acrobot-v1",
    "CartPole": "CartPole-v1",
    "MountainCar": "MountainCar-v0",
    "MountainCarContinuous": "MountainCarContinuous-v0",
    "Pendulum": "Pendulum-v1",
}
# The least and greatest states to step from, in Gymnasium's order. They span every ending.
VALLEY = ([-1.2, -0.07], [0.6, 0.07])
SPANS = {
    "Acrobot": ([-np.pi, -np.pi, -4, -6], [np.pi, np.pi, 4, 6]),
    "CartPole": ([-2.6, -3, -0.25, -3], [2.6, 3, 0.25, 3]),
    "MountainCar": VALLEY,
    "MountainCarContinuous": VALLEY,
    "Pendulum": ([-np.pi, -8], [np.pi, 8]),
}
# Gymnasium has no attribute for these, or draws from a generator of its own.
NOT_COMPARABLE = {
    ("Acrobot", "g"),
    ("Acrobot", "torque_noise_max"),
    ("MountainCarContinuous", "gravity"),
}
PENDULUM_TOLERANCE = {"atol": 2e-6, "rtol": 0}, {"atol": 2e-6, "rtol": 1e-6}
every_env = pytest.mark.parametrize("name", IDS)


def field_names(env):
    return list(env.engine.layout.declaration.state)


def states(env):
    state = env.get_state()
    return torch.stack([state[name] for name in field_names(env)], 1).cpu().numpy()


def start_from(env, values):
    columns = np.broadcast_to(values, (env.num_envs, len(field_names(env)))).T
    return env.set_state(dict(zip(field_names(env), columns, strict=True)))


def spread_out(env, name):
    low, high = SPANS[name]
    return start_from(env, np.random.default_rng(0).uniform(low, high, (env.num_envs, len(low))))


def assert_step_matches(env, td, theirs, params=None, tolerance=None):
    """Steps every row in both, from the same state. Returns our next TensorDict."""
    before, actions = states(env), td["action"].cpu().numpy()
    after = env.step(td)["next"]
    theirs, expected = theirs.unwrapped, []
    for row, (state, action) in enumerate(zip(before, actions, strict=True)):
        theirs.reset()
        theirs.state = state.astype(float)
        for key, values in (params or {}).items():
            setattr(theirs, key, values[row].item())
        if hasattr(theirs, "total_mass"):  # Gymnasium derives these only once
            theirs.total_mass = theirs.masscart + theirs.masspole
            theirs.polemass_length = theirs.masspole * theirs.length
        expected.append(theirs.step(action)[:3])
    observations, rewards, terminated = map(np.array, zip(*expected, strict=True))
    # Two Runge-Kutta stages of squared speeds amplify float32's rounding in Acrobot.
    usual = {"rtol": 1e-5, "atol": 2e-5 if isinstance(env, tw.envs.Acrobot) else 1e-6}
    for_observations, for_rewards = tolerance or (usual, usual)
    np.testing.assert_allclose(after["observation"].cpu(), observations, **for_observations)
    np.testing.assert_allclose(after["reward"][:, 0].cpu(), rewards, **for_rewards)
    np.testing.assert_array_equal(after["terminated"][:, 0].cpu(), terminated)
    return after


@every_env
def test_defaults_and_spaces_are_gymnasiums(name):
    env, theirs = tw.make(name), gymnasium.make(IDS[name])
    assert env.episode_length == theirs.spec.max_episode_steps
    assert env.observation_spec["observation"].shape[1:] == theirs.observation_space.shape
    space = tw.make_gymnasium(name).single_observation_space
    np.testing.assert_array_equal(space.low, theirs.observation_space.low)
    np.testing.assert_array_equal(space.high, theirs.observation_space.high)
    if isinstance(theirs.action_space, gymnasium.spaces.Discrete):
        assert env.action_spec.n == theirs.action_space.n
    else:
        assert env.action_spec.low[0].tolist() == theirs.action_space.low.tolist()
        assert env.action_spec.high[0].tolist() == theirs.action_space.high.tolist()
    for key, parameter in env.declared_parameters().items():
        if (name, key) not in NOT_COMPARABLE:
            assert parameter.default == pytest.approx(getattr(theirs.unwrapped, key), rel=1e-12)


@every_env
def test_episodes_match_step_by_step(name, device):
    env, theirs = tw.make(name, 4, device=device, seed=0), gymnasium.make(IDS[name])
    td = env.reset()
    for _ in range(100):
        td = env.maybe_reset(
            assert_step_matches(env, env.rand_action(td), theirs).exclude("reward")
        )


@every_env
def test_steps_match_all_over_the_state_space(name, device):
    env = tw.make(name, ROWS, device=device, seed=0)
    td = env.rand_action(spread_out(env, name))
    if td["action"].is_floating_point():
        td["action"] *= 2  # half of them are beyond the bounds
    after = assert_step_matches(env, td, gymnasium.make(IDS[name]))
    assert after["terminated"].any() == (name != "Pendulum")


@every_env
def test_per_row_parameters_act_as_gymnasiums_attributes(name, device):
    env, random = tw.make(name, ROWS, device=device, seed=0), np.random.default_rng(1)
    params = {
        key: np.float32((parameter.default or 0.05) * random.uniform(0.6, 1, ROWS))
        for key, parameter in env.declared_parameters().items()
        if (name, key) not in NOT_COMPARABLE
    }
    env.set_params(**params)
    td = env.rand_action(spread_out(env, name))
    assert_step_matches(env, td, gymnasium.make(IDS[name]), params)


@every_env
def test_starts_are_distributed_as_gymnasiums(name, device):
    count = 2000
    env, theirs = tw.make(name, count, device=device, seed=0), gymnasium.make(IDS[name]).unwrapped
    env.reset()
    theirs.reset(seed=0)
    expected = np.array([theirs.reset() and theirs.state for _ in range(count)])
    ours, width = states(env), np.ptp(expected, axis=0)
    assert (abs(np.sort(ours, 0) - np.sort(expected, 0)) <= 0.06 * width).all()
    assert (abs(ours.min(0) - expected.min(0)) <= 0.005 * width).all()
    assert (abs(ours.max(0) - expected.max(0)) <= 0.005 * width).all()
    correlation = np.atleast_2d(np.corrcoef(ours[:, width > 0].T))
    np.testing.assert_allclose(correlation, np.eye(len(correlation)), atol=0.1)


@every_env
def test_the_time_limit_truncates_and_does_not_terminate(name, device):
    env = tw.make(name, 8, device=device, seed=0, episode_length=3)
    after = env.rollout(6, break_when_any_done=False)["next"]
    assert (after["truncated"][..., 0].cpu() == torch.tensor([False, False, True] * 2)).all()
    assert not after["terminated"].any()


def test_sutton_barto_reward(device):
    env = tw.make("CartPole", ROWS, device=device, seed=0, sutton_barto_reward=True)
    theirs = gymnasium.make("CartPole-v1", sutton_barto_reward=True)
    after = assert_step_matches(env, env.rand_action(spread_out(env, "CartPole")), theirs)
    assert after["reward"].unique().tolist() == [-1, 0]


@pytest.mark.parametrize("name", ["MountainCar", "MountainCarContinuous"])
def test_walls_and_goal_velocity(name, device):
    env = tw.make(name, 4, device=device, seed=0, goal_velocity=0.03)
    into_left_wall, into_right_wall = [-1.19, -0.05], [0.59, 0.05]
    too_slow, rolling_back = [0.52, 0.01], [0.59, -0.04]
    td = start_from(env, [into_left_wall, into_right_wall, too_slow, rolling_back])
    theirs = gymnasium.make(IDS[name], goal_velocity=0.03)
    after = assert_step_matches(env, env.rand_action(td), theirs)
    assert after["observation"][0].tolist() == [np.float32(-1.2), 0]
    assert after["observation"][1, 0] == np.float32(0.6)
    assert after["terminated"][:, 0].tolist() == [False, True, False, False]


def test_the_continuous_car_pays_for_the_unclipped_action(device):
    env = tw.make("MountainCarContinuous", 2, device=device)
    td = start_from(env, [-0.5, 0]).set("action", torch.tensor([[1.0], [3.0]], device=device))
    after = env.step(td)["next"]
    assert torch.equal(*after["observation"])
    assert after["reward"][:, 0].tolist() == pytest.approx([-0.1, -0.9])


def test_acrobots_torque_noise_is_uniform_and_fresh_each_step(device):
    # Without gravity, and over a short time, the second joint's speed adds up the torques.
    env = tw.make("Acrobot", 4096, device=device, seed=0, g=0, dt=1e-3)

    def speed_gains(action):
        start_from(env, [0, 0, 0, 0])
        actions = torch.full((2, 4096), action, device=device)
        speeds = env.rollout(2, actions=actions, auto_reset=False, tensordict=env.fake_tensordict())
        speeds = speeds["next", "observation"][..., 5]
        return speeds.diff(prepend=torch.zeros_like(speeds[:, :1]))

    unit = speed_gains(2)
    env.torque_noise_max = 0.5
    noise = (speed_gains(1) / unit).cpu()
    uniform = torch.linspace(-0.5, 0.5, 4096)[:, None].expand(-1, 2)
    torch.testing.assert_close(noise.sort(0).values, uniform, rtol=0, atol=0.03)
    assert torch.corrcoef(noise.T)[0, 1].abs() < 0.05


@pytest.mark.parametrize(
    "params",
    [{}, {"g": 9.81}, {"g": np.linspace(0, 20, 9), "m": 2, "l": 0.7, "dt": 0.02, "max_speed": 3}],
)
def test_a_pendulum_driven_to_its_speed_limit_for_a_whole_episode(device, params):
    env, theirs = (
        tw.make("Pendulum", 9, device=device, seed=0, **params),
        gymnasium.make(IDS["Pendulum"]),
    )
    by_row = {name: np.broadcast_to(values, 9) for name, values in params.items()}
    td, torques = env.reset(), np.random.default_rng(0).uniform(-3, 3, (200, 9, 1))
    for step, torque in enumerate(torques.astype(np.float32), 1):
        torque[0] = 3 * np.sign(states(env)[0, 1])
        td["action"] = torch.tensor(torque, device=device)
        after = assert_step_matches(env, td, theirs, by_row, PENDULUM_TOLERANCE)
        assert (after["truncated"] == (step == theirs.spec.max_episode_steps)).all()


def test_a_pendulum_at_angles_of_many_turns(device):
    env = tw.make("Pendulum", 9, device=device)
    td = start_from(env, np.linspace([-20, 8], [20, -8], 9)).update(env.full_action_spec.zero())
    assert_step_matches(env, td, gymnasium.make(IDS["Pendulum"]), tolerance=PENDULUM_TOLERANCE)


def test_pendulums_stay_together_when_running_freely(device):
    env = tw.make("Pendulum", 9, device=device, seed=1)
    td, theirs = env.reset(), gymnasium.make(IDS["Pendulum"]).unwrapped
    starts = states(env)
    for start, ours in zip(
        starts, env.rollout(20, auto_reset=False, tensordict=td).cpu(), strict=True
    ):
        theirs.state = start.astype(float)
        steps = [theirs.step(torque)[:2] for torque in ours["action"].numpy()]
        observations, rewards = zip(*steps, strict=True)
        np.testing.assert_allclose(ours["next", "observation"], observations, atol=1e-4, rtol=0)
        np.testing.assert_allclose(ours["next", "reward"][:, 0], rewards, atol=1e-4, rtol=1e-6)


def test_pendulums_starts_are_uniform_over_gymnasiums_ranges(device):
    env = tw.make("Pendulum", 20_000, device=device, seed=0)
    env.reset()
    starts = states(env).T / np.float32([[np.pi], [1]])
    assert abs(np.sort(starts) - np.linspace(-1, 1, 20_000)).max() < 0.03
    assert abs(starts).max() <= 1
    assert abs(np.corrcoef(starts)[0, 1]) < 0.03
