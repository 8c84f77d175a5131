import importlib
import inspect
import shutil
from pathlib import Path

import pytest
from matrix import representatives

import torchrl_warp as tw
from torchrl_warp import envs, registry


class Moon(envs.Pendulum):
    g = tw.Parameter(1.6)


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_classes", tw.registered())


def test_make_takes_a_registered_name_or_a_class():
    tw.register("Moon", Moon)
    assert tw.registered()["Moon"] is Moon
    for env in tw.make("Moon", 3), tw.make(Moon, num_envs=3):
        assert env.g.tolist() == pytest.approx([1.6] * 3)


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"'Pendulun'.*Pendulum"):
        tw.make("Pendulun")


@pytest.mark.parametrize(
    ("name", "env_class", "text"),
    [("Pendulum", Moon, "built-in"), ("Moon", dict, "subclass"), (Moon, "Moon", "string")],
)
def test_bad_registrations_are_refused(name, env_class, text):
    before = tw.registered()
    with pytest.raises((TypeError, ValueError), match=text):
        tw.register(name, env_class)
    assert tw.registered() == before


def test_an_instance_is_told_from_a_name():
    with pytest.raises(TypeError, match="got an instance: pass Pendulum itself"):
        tw.check_consistency(envs.Pendulum())
    with pytest.raises(TypeError, match="subclass of"):
        tw.make(dict)


@pytest.mark.parametrize("name", representatives())
def test_a_copy_of_a_built_in_folder_stands_on_its_own(name, tmp_path, monkeypatch):
    built_in, package = getattr(envs, name), f"my_{name}"
    shutil.copytree(Path(inspect.getfile(built_in)).parent, tmp_path / package)
    monkeypatch.syspath_prepend(tmp_path)
    env = getattr(importlib.import_module(package), name)(seed=0)
    if isinstance(env, tw.PythonEnv):
        assert not any("envs." in base.__module__ for base in env.Rules.__mro__)
    else:
        assert env.engine.rules.path.is_relative_to(tmp_path)
        assert env.reference.__module__.startswith(package)
    assert (env.rollout(3) == built_in(seed=0).rollout(3)).all()
