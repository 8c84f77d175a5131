"""A checkpoint loads only into the configuration that saved it, however that is spelt."""

import dataclasses
import enum

import numpy as np
import pytest
import torch

import torchrl_warp as tw


class Mode(enum.Enum):
    EASY, HARD = range(2)


@dataclasses.dataclass
class Settings:
    walls: int


class Configured(tw.envs.Pendulum):
    """Its arguments change nothing in the kernel, so only the identity can tell them apart."""

    def declare(self, goal=(1, 2), limit=None, **others):
        return super().declare()


def load(saved, loading, edit=lambda checkpoint: None):
    state = Configured(2, **saved).state_dict()
    edit(state["_extra_state"])
    Configured(2, **loading).load_state_dict(state)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {"goal": (3, 4)}),
        ({}, {"limit": 5}),
        ({}, {"extra": 1}),
        ({"goal": [[1], [2]]}, {}),
        ({"goal": np.arange(100)}, {"goal": np.arange(100)[::-1]}),
        ({"goal": {"x": 1}}, {"goal": {"x": 2}}),
        ({"goal": Mode.EASY}, {"goal": Mode.HARD}),
        ({"goal": Settings(1)}, {"goal": Settings(2)}),
        ({"goal": np.sin}, {"goal": np.cos}),
    ],
)
def test_another_argument_is_refused_by_name(one, other):
    for pair in (one, other), (other, one):
        with pytest.raises(ValueError, match=next(iter(one | other))):
            load(*pair)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([1, 2], (1.0, 2.0)),
        ([0.1, 2], torch.tensor([0.1, 2])),
        (range(100), np.arange(100)),
        (3, torch.tensor(3)),
        (float("nan"), float("nan")),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
    ],
)
def test_another_spelling_loads(one, other):
    load({"goal": one}, {"goal": other})


def test_a_constant_is_compared():
    state = tw.make("CartPole", 2).state_dict()
    identity = state["_extra_state"]["identity"]
    (name,) = (key for key in identity if key.startswith("constant "))
    identity[name] = not identity[name]
    with pytest.raises(ValueError, match=name):
        tw.make("CartPole", 2).load_state_dict(state)


def test_other_rules_are_refused(monkeypatch):
    state = Configured(2).state_dict()
    monkeypatch.setattr(Configured, "rules_version", 2)
    with pytest.raises(ValueError, match="rules version=1, and this has rules version=2"):
        Configured(2).load_state_dict(state)


@pytest.mark.parametrize(
    "path",
    [("identity", "num_envs"), ("params", "g"), ("state", "episode"), ("seed",), ("reset_pool",)],
)
def test_a_missing_entry_is_named(path):
    def remove(checkpoint):
        del (checkpoint[path[0]] if len(path) > 1 else checkpoint)[path[-1]]

    with pytest.raises(ValueError, match=path[-1]):
        load({}, {}, remove)


def as_first_released(checkpoint):
    identity = checkpoint["identity"]
    del identity["rules version"], identity["goal"]
    if identity["limit"] is None:
        del identity["limit"]


def test_what_the_first_release_saved_is_checked_as_far_as_it_can_be():
    for same in {}, {"limit": 5}, {"goal": (3, 4)}:
        load(same, same, as_first_released)
    for pair in ({}, {"limit": 5}), ({"limit": 5}, {}):
        with pytest.raises(ValueError, match="limit"):
            load(*pair, as_first_released)
