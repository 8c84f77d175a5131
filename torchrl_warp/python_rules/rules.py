"""What users write: a class with `reset`, `step` and `observe`, each of one or more phases."""

import inspect
from dataclasses import dataclass
from types import FunctionType
from typing import TYPE_CHECKING, Any

from torchrl_warp.core.reference import Reference

RULES = ("reset", "step", "observe")
_HOOKS = ("__new__", "__init__", "__getattr__", "__getattribute__", "__setattr__")


class Rules:
    """One environment's rules. `self` has the attributes of a `Reference`.

    Each of `reset`, `step` and `observe` is a function, or a tuple of functions that run in turn.
    A function of `(self)` runs once, and one of `(self, agent)` runs for every agent at once.
    """

    random: Any = Reference.random

    if TYPE_CHECKING:  # the declaration decides the attributes

        def __getattr__(self, name: str) -> Any: ...

        def __setattr__(self, name: str, value: Any) -> None: ...


@dataclass(frozen=True)
class Phase:
    rule: str
    function: FunctionType
    per_agent: bool


def _overridden(rules: type[Rules], rule: str, phase: Any) -> Any:
    """A tuple of phases names methods, which a subclass may override like any other."""
    owner = next(base for base in rules.__mro__ if rule in vars(base))
    names = [name for name in dir(owner) if name not in RULES and getattr(owner, name) is phase]
    own = getattr(phase, "__name__", None)
    return getattr(rules, own if own in names else names[0]) if names else phase


def phases(rules: type[Rules]) -> list[Phase]:
    """Every phase of every rule, in order."""
    for name in _HOOKS:
        if getattr(rules, name, None) is not getattr(Rules, name, None):
            raise TypeError(
                f"{rules.__qualname__} cannot define {name}: the kernel makes no instance of it. "
                "Use class attributes, or declare constants, tables or state"
            )
    found = []
    for rule in RULES:
        name, given = f"{rules.__qualname__}.{rule}", getattr(rules, rule, None)
        if not given:
            raise TypeError(f"{name} is missing: rules need {', '.join(RULES)}")
        several = isinstance(given, tuple | list)
        for function in (_overridden(rules, rule, f) for f in given) if several else [given]:
            if not isinstance(function, FunctionType):
                raise TypeError(f"{name} must be a function or a tuple of them, got {function!r}")
            signature = inspect.signature(function)
            count = function.__code__.co_argcount
            if count not in (1, 2) or count != len(signature.parameters):
                raise TypeError(
                    f"{function.__qualname__} must take (self) or (self, agent), not {signature}"
                )
            found.append(Phase(rule, function, per_agent=count == 2))
    return found
