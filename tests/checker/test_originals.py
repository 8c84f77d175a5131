"""An environment against the one that it was ported from."""

import math
from typing import ClassVar

import gymnasium
import numpy as np
import pettingzoo
import pytest
from pettingzoo.utils import parallel_to_aec

import torchrl_warp as tw
from checker.ladder import TOP, UP, Ladder, climb
from checker.test_reach import needs_tracer

SHORT = {"short": {"episode_length": 20}}


def cartpole(**attributes):
    env = gymnasium.make("CartPole-v1")
    vars(env.unwrapped).update(attributes)
    return env


def cartpole_state(env):
    return dict(zip(["x", "x_dot", "theta", "theta_dot"], env.state, strict=True))


def failure(env, configs=SHORT, **options):
    with pytest.raises(tw.ConsistencyError) as caught:
        tw.check_consistency(env, configs, 3, devices="cpu", **options)
    return caught.value


def test_cartpole_is_gymnasiums():
    report = tw.check_consistency(
        "CartPole", None, 3, original=cartpole(), read_state=cartpole_state
    )
    assert {"original against kernel", "the original's starts"} <= set(report.compared)
    assert "sutton_barto_reward" in report.skipped["the original in 'sparse reward'"]


def test_a_scenarios_arguments_make_each_rows_original():
    configs = {"planets": {"gravity": [1, 9, 20], "episode_length": 20}}
    options = {"read_state": cartpole_state, "devices": "cpu"}
    assert tw.check_consistency("CartPole", configs, 3, original=cartpole, **options).compared
    with pytest.raises(ValueError, match=r"no scenario can be compared.*'gravity'"):
        tw.check_consistency("CartPole", configs, 3, original=cartpole(), **options)
    report = tw.check_consistency("CartPole", configs | SHORT, 3, original=cartpole(), **options)
    assert "the original in 'planets'" in report.skipped


class Narrow(gymnasium.Wrapper):
    def reset(self, seed):
        return super().reset(seed=seed, options={"low": -0.05, "high": 0.044})


class Skewed(gymnasium.Wrapper):
    def reset(self, seed):
        _, info = super().reset(seed=seed)
        state = self.unwrapped.state
        state[2] = state[2] ** 3 / 0.05**2
        return state.astype(np.float32), info


@pytest.mark.parametrize(
    ("original", "check", "key"),
    [
        (cartpole(gravity=9.9), "original against", ("next", "observation")),
        (cartpole(theta_threshold_radians=0.1), "original against", ("next", "terminated")),
        (cartpole(_sutton_barto_reward=True), "original against", ("next", "reward")),
        (gymnasium.wrappers.TimeLimit(cartpole(), 5), "original against", ("next", "truncated")),
        (gymnasium.wrappers.TimeAwareObservation(cartpole()), "original against", "observation"),
        (Narrow(cartpole()), "starts", ("state", "x")),
        (Skewed(cartpole()), "starts", ("state", "theta")),
    ],
)
def test_each_kind_of_difference_is_found(original, check, key):
    error = failure("CartPole", original=original, read_state=cartpole_state)
    assert check in error.check
    assert error.key == key
    assert "read_state=cartpole_state" in str(error)


def test_the_originals_noise_is_drawn_from_the_kernels_stream():
    def acrobot(torque_noise_max):
        env = gymnasium.make("Acrobot-v1").unwrapped
        env.torque_noise_max = torque_noise_max
        return env

    def read(env):
        return dict(zip(["theta1", "theta2", "theta1_dot", "theta2_dot"], env.state, strict=True))

    configs = {"noisy": {"torque_noise_max": 0.5, "episode_length": 10}}
    assert tw.check_consistency("Acrobot", configs, 3, original=acrobot, read_state=read).compared
    assert (
        failure("Acrobot", configs, original=lambda **_: acrobot(0.45), read_state=read).step == 0
    )


def test_continuous_actions_and_an_angle_that_the_original_does_not_wrap():
    def read(env):
        return {"theta": math.remainder(env.state[0], math.tau), "theta_dot": env.state[1]}

    original = gymnasium.make("Pendulum-v1")
    assert tw.check_consistency("Pendulum", SHORT, 3, original=original, read_state=read).compared


class Corner(pettingzoo.ParallelEnv):
    """TagGridWorld with one tagger, on the cells 0 to 2, under other names."""

    metadata: ClassVar = {"name": "corner"}
    render_mode = None
    possible_agents = ("cat", "mouse")
    prize = 10

    def __init__(self, episode_length, **arguments):
        self.length = episode_length

    def reset(self, seed=None, options=None):
        self.agents, self.cells, self.clock = (
            list(self.possible_agents),
            np.array([[1, 1], [0, 0]]),
            0,
        )
        return self.observe(), self.each({}, {})

    def step(self, actions):
        moves = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
        wanted = self.cells + moves[[actions["cat"], actions["mouse"]]]
        self.cells, self.clock = wanted.clip(0, 2), self.clock + 1
        caught, late = np.array_equal(*self.cells), self.clock == self.length
        bumps = 0.1 * (wanted != self.cells).any(1)
        rewards = self.each(*([self.prize, -2] if caught else [-0.01, 0.01]) - bumps)
        over = caught or late
        self.agents = [] if over else self.agents
        return (
            self.observe(),
            rewards,
            self.each(over, over),
            self.each(late, late),
            self.each({}, {}),
        )

    def observe(self):
        cat, mouse = self.cells / 2
        time = self.clock / self.length
        return self.each([*cat, *mouse, 0, time], [*mouse, *cat, 1, time])

    def each(self, *values):
        return dict(zip(self.possible_agents, values, strict=True))


CORNER = {"num_taggers": 1, "grid_length": 2, "use_full_observation": False, "episode_length": 6}


@pytest.mark.parametrize(
    "original", [Corner, lambda episode_length, **_: parallel_to_aec(Corner(episode_length))]
)
def test_a_pettingzoo_game_with_a_fixed_start_needs_no_state(original, monkeypatch):
    report = tw.check_consistency("TagGridWorld", {"corner": CORNER}, 3, 6, original=original)
    assert "original against kernel" in report.compared
    monkeypatch.setattr(Corner, "prize", 9)
    error = failure("TagGridWorld", {"corner": CORNER}, num_episodes=6, original=original)
    assert (error.agent, error.key) == ("tagger_0", ("next", "taggers", "reward"))


class Climber(tw.Original):
    def __init__(self, bug=None):
        self.rung = 0

    def reset(self, seed):
        self.rung = 0
        return {"action_mask": [False, True]}

    def step(self, action):
        assert action == UP or self.rung or self.takes_masked_actions
        self.rung = self.rung + 1 if action == UP else 0
        return [self.rung], 10 * (self.rung == TOP), self.rung == TOP, False

    def state(self):
        return {"rung": self.rung}


@needs_tracer
@pytest.mark.slow
def test_any_other_original_and_only_its_steps_count_as_reached():
    class Tolerant(Climber):
        takes_masked_actions = True

    configs = {"default": {}, "high": {"reset_pool": {"rung": [TOP - 1]}}}
    report = tw.check_consistency(Ladder, configs, 3, original=Climber, policy=climb)
    assert [line.text for line in report.unreached] == ["self.reward -= self.tables.fine"]
    assert tw.check_consistency(Ladder, configs, 3, original=Tolerant, policy=climb).unreached == ()


def test_state_that_no_observation_shows_is_compared():
    class Slips(Climber):
        def state(self):
            return {"rung": self.rung - (self.rung == 3)}

    assert failure(Ladder, original=Slips).key == ("next", "state", "rung")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"original": gymnasium.make_vec("CartPole-v1")}, "one Gymnasium or PettingZoo"),
        ({"original": cartpole, "read_state": lambda env: {"thetta": 0}}, "did you mean 'theta'"),
        ({"original": Climber, "read_state": vars}, "takes no read_state"),
        ({"original": Corner}, "has the agents"),
    ],
)
def test_a_bad_original_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tw.check_consistency("CartPole", SHORT, 2, **options)
