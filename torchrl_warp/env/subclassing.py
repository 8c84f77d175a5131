"""Refuses subclasses of `Env` in which a name would silently not mean what it seems to."""

import inspect
from collections.abc import Iterable
from typing import Any

from torchrl_warp.core.declaration import Parameter

# What an environment has beside the members of its class and the common arguments.
_ATTRIBUTES = ("header", "config", "stepper", "training", "is_closed")


def arguments_of(function: Any) -> list[str]:
    """The names that a method can be given by keyword."""
    return [
        name
        for name, p in inspect.signature(function).parameters.items()
        if name != "self" and p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
    ]


def check(cls: Any, root: Any) -> None:
    """`root` is `Env`, and `cls` a subclass that has just been defined."""
    bases = [base for base in reversed(cls.__mro__) if base not in root.__mro__]
    common = arguments_of(root.__init__)
    members: dict[str, Any] = {}
    for name, value in (item for base in bases for item in vars(base).items()):
        if isinstance(members.get(name), Parameter) and not isinstance(value, Parameter):
            raise TypeError(
                f"{cls.__name__}.{name} hides an inherited Parameter. "
                f"For another default, write {name} = tw.Parameter({value!r})"
            )
        members[name] = value

    taken = dict.fromkeys((*dir(root), *_ATTRIBUTES), "an attribute of every environment")
    taken |= dict.fromkeys(common, "an argument of every environment")
    parameters = cls.declared_parameters()
    _require_free(f"{cls.__name__}'s Parameter", parameters, taken)
    taken |= dict.fromkeys(parameters, "a Parameter")
    _require_free(f"{cls.__name__}.declare's argument", arguments_of(cls.declare), taken)

    for name in common:
        if name in members and not isinstance(members[name], property):
            way = "pass it to the constructor"
            if name == "episode_length":
                way = "name it default_episode_length"
            raise TypeError(f"{cls.__name__}.{name} cannot be set on the class: {way}")


def _require_free(what: str, names: Iterable[str], taken: dict[str, str]) -> None:
    for name in names:
        if name in taken:
            raise TypeError(f"{what} {name!r} is already {taken[name]}: choose another name")
