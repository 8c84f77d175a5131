"""Environments by name."""

from typing import Any

from torchrl_warp.env.base import Env

_classes: dict[str, type[Env]] = {}


def register(name: str, env_class: type[Env]) -> None:
    """Lets `make`, the checker and the adapters find `env_class` by `name`."""
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, got {name!r}")
    if not (isinstance(env_class, type) and issubclass(env_class, Env)):
        raise TypeError(f"env_class must be a subclass of torchrl_warp.Env, got {env_class!r}")
    earlier = _classes.get(name, env_class)
    if earlier is not env_class and earlier.__module__.startswith("torchrl_warp.envs."):
        raise ValueError(f"{name!r} is a built-in environment; choose another name")
    _classes[name] = env_class


def registered() -> dict[str, type[Env]]:
    """Every known environment class, by name."""
    return dict(_classes)


def lookup(env: str | type[Env]) -> type[Env]:
    """The class for a name, or the class itself."""
    if isinstance(env, type) and issubclass(env, Env):
        return env
    if isinstance(env, Env):
        name = type(env).__name__
        raise TypeError(f"expected a name or a class, got an instance: pass {name} itself")
    if not isinstance(env, str):
        raise TypeError(f"expected a name or a subclass of torchrl_warp.Env, got {env!r:.80}")
    if env not in _classes:
        raise ValueError(f"no environment is named {env!r}; there are {', '.join(_classes)}")
    return _classes[env]


def make(env: str | type[Env], /, *args: Any, **kwargs: Any) -> Env:
    """Constructs an environment from its name or class."""
    return lookup(env)(*args, **kwargs)
