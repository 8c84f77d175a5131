"""Bugs planted in the built-in headers. A table turns each on, so one build serves a header."""

import dataclasses

import pytest
import torch

import torchrl_warp as tw
from torchrl_warp.envs import Pendulum, TagGridWorld
from torchrl_warp.kernels.codegen import Source


def with_bugs(base, bugs):
    class Buggy(base):
        def declare(self, bug=None, **arguments):
            declaration = super().declare(**arguments)
            number = list(bugs).index(bug) if bug else -1
            return dataclasses.replace(declaration, tables={**declaration.tables, "bug": number})

        def rules(self, layout):
            source = super().rules(layout)
            text = source.text
            for number, (right, wrong) in enumerate(bugs.values()):
                assert text.count(right) == 1, f"the header no longer has {right!r}"
                text = text.replace(right, f"(tables->bug == {number} ? {wrong} : {right})")
            return Source(text, source.path)

    return Buggy


BuggyTag = with_bugs(
    TagGridWorld,
    {
        "off-by-one wall": ("tw::clamp(y, 0, edge)", "tw::clamp(y, 0, edge + 1)"),
        "wrong tie-break": (
            "tw::min_over(kRunner, [&](int i) { return distance_squared(i) == least ? i : kRunner; })",  # noqa: E501
            "-tw::min_over(kRunner, [&](int i) { return distance_squared(i) == least ? -i : 0; })",
        ),
        "step cost off by 0.1%": ("-params.step_cost_for_tagger", "-1.001f * 0.01f"),
        "time limit missed": ("clock >= episode_length", "clock > episode_length"),
    },
)
BuggyPendulum = with_bugs(
    Pendulum,
    {
        "wrong start": ("draw.uniform(-1, 1)", "draw.uniform(-1, 0.99f)"),
        "hidden state": (
            "tw::wrap_angle(state.theta + state.theta_dot * p.dt)",
            "state.theta + state.theta_dot * p.dt",
        ),
        "mass ignored": ("(p.m * tw::square(p.l))", "tw::square(p.l)"),
        "NaN": ("0.001f", "tw::sqrt(2.5f - clock) * 0 + 0.001f"),
    },
)
TAG = {"num_taggers": 3, "grid_length": 3, "use_full_observation": False, "episode_length": 6}


def failure(env, **config):
    with pytest.raises(tw.ConsistencyError) as caught:
        tw.check_consistency(env, {"planted": config})
    assert caught.value.check.startswith("reference against kernel")
    return caught.value


def test_with_no_bug_turned_on_both_pass():
    assert tw.check_consistency(BuggyTag, {"clean": TAG}).scenarios["clean"].largest_error < 1e-6
    assert tw.check_consistency(BuggyPendulum, {"clean": {"episode_length": 6}}).scenarios


def test_off_by_one_wall_is_located_and_can_be_replayed():
    error = failure(BuggyTag, bug="off-by-one wall", **TAG)
    assert (error.key[-1], error.actual - error.expected) == ("reward", pytest.approx(0.1))
    for part in ("'planted'", f"step {error.step}", f"row {error.row}", error.agent, "'y'"):
        assert part in str(error)

    env = BuggyTag(6, bug="off-by-one wall", **TAG)
    env.step(env.set_state(error.state).update(error.action))
    agents = [*env.group_map["taggers"], "runner_0"]
    assert env.get_state()["y"][error.row, agents.index(error.agent)] == 4

    with pytest.raises(tw.ConsistencyError) as again:
        eval(str(error).split("replay: ")[1], {"tw": tw, "Buggy": BuggyTag})
    assert str(again.value) == str(error)


def test_wrong_tie_break():
    error = failure(BuggyTag, bug="wrong tie-break", **TAG)
    assert (error.key[-2:], error.agent) == (("runners", "observation"), "runner_0")
    assert error.feature in ((2,), (3,))


def test_small_reward_off_by_a_thousandth():
    error = failure(BuggyTag, bug="step cost off by 0.1%", **TAG)
    assert (error.key, error.step, error.row) == (("next", "taggers", "reward"), 0, 0)
    assert (error.agent, error.actual) == ("tagger_0", pytest.approx(-0.01001))


def test_termination_a_step_late():
    error = failure(BuggyTag, bug="time limit missed", **TAG)
    assert (error.key, error.actual, error.expected) == (("next", "terminated"), False, True)
    assert error.state["episode", "clock"][error.row] == 5


def test_wrong_start():
    error = failure(BuggyPendulum, bug="wrong start")
    assert "first reset" in error.check
    assert (error.key, error.row) == (("state", "theta_dot"), 0)


def test_state_that_no_observation_shows():
    error = failure(BuggyPendulum, bug="hidden state", episode_length=30)
    assert error.key == ("next", "state", "theta")
    assert abs(error.actual - error.expected) == pytest.approx(2 * torch.pi)


def test_default_scenarios_find_a_parameter_whose_default_hides_it():
    class Massless(BuggyPendulum):
        default_episode_length = 4

        def declare(self):
            return super().declare("mass ignored")

    with pytest.raises(tw.ConsistencyError) as caught:
        tw.check_consistency(Massless)
    assert (caught.value.scenario, caught.value.step) == ("varied parameters", 0)


def test_nan():
    error = failure(BuggyPendulum, bug="NaN", episode_length=4)
    assert (error.key, error.step, error.row) == (("next", "reward"), 2, 0)
    assert "got nan" in str(error)
