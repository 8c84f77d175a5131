"""The checker holds every step to the declared bounds. They cost no kernel of their own."""

import dataclasses

import pytest

import torchrl_warp as tw
from torchrl_warp.envs import Pendulum


def check(**changes):
    class Bounded(Pendulum):
        def declare(self):
            return dataclasses.replace(super().declare(), **changes)

    return tw.check_consistency(Bounded, {"short": {"episode_length": 20}}, devices="cpu")


def speeds(**bounds):
    return {"theta": tw.Field(), "theta_dot": tw.Field(**bounds)}


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"state": speeds(high=2)}, ("next", "state", "theta_dot")),
        ({"state": speeds(low=-2)}, ("next", "state", "theta_dot")),
        ({"observation": tw.Field(3, low=-2, high=2)}, ("next", "observation")),
    ],
)
def test_the_first_step_outside_is_named(changes, key):
    with pytest.raises(tw.ConsistencyError, match="declared bounds") as caught:
        check(**changes)
    error = caught.value
    assert f"step {error.step}, row {error.row}, key {key}" in str(error)
    env = Pendulum(6, device="cpu")
    env.step(env.set_state(error.state).update(error.action))
    before, after = (state["theta_dot"][error.row] for state in (error.state, env.get_state()))
    assert abs(before) <= 2 < abs(after) == abs(error.actual)


def test_bounds_are_inclusive():
    assert "is consistent" in str(check(state=speeds(low=-8, high=8)))
