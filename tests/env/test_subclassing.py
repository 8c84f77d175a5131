"""A class in which one name has two meanings is refused where it is defined."""

import pytest

import torchrl_warp as tw
from torchrl_warp.envs import Pendulum


def subclass(*mixins, **members):
    return type("Mine", (*mixins, Pendulum), members)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"episode_length": 60}, "Mine.episode_length .* name it default_episode_length"),
        ({"num_envs": 8}, "Mine.num_envs .* pass it to the constructor"),
        ({"device": "cpu"}, "Mine.device cannot be set on the class"),
        ({"g": 1.6}, r"hides an inherited Parameter.* g = tw.Parameter\(1.6\)"),
        ({"seed": tw.Parameter(1)}, "Parameter 'seed' is already an argument"),
        ({"step": tw.Parameter(1)}, "Parameter 'step' is already an attribute"),
        ({"declare": lambda self, seed=3: None}, "argument 'seed' is already an argument"),
        ({"declare": lambda self, *, g=3: None}, "argument 'g' is already a Parameter"),
        ({"declare": lambda self, training=True: None}, "'training' is already an attribute"),
    ],
)
def test_refused_in_the_class_or_a_mixin(members, message):
    with pytest.raises(TypeError, match=message):
        subclass(**members)
    with pytest.raises(TypeError, match=message):
        subclass(type("Mixin", (), members))


def test_no_attribute_of_an_instance_can_become_a_parameter():
    for name in (name for name in vars(Pendulum(device="cpu")) if not name.startswith("_")):
        with pytest.raises(TypeError, match=f"'{name}' is already"):
            subclass(**{name: tw.Parameter(1)})


def test_defaults_can_be_overridden():
    def declare(self, **config):
        return Pendulum.declare(self, **config)

    env = subclass(g=tw.Parameter(2), default_episode_length=7, declare=declare)(device="cpu")
    assert (env.g.item(), env.episode_length) == (2, 7)


def test_python_rules_on_the_wrong_base():
    members = {"declare": Pendulum.declare, "Rules": tw.Rules}
    with pytest.raises(TypeError, match=r"Mine must subclass tw\.PythonEnv"):
        type("Mine", (tw.Env,), members)(device="cpu")
