"""What users write: a class with `reset`, `step` and `observe`, each of one or more phases."""

import inspect
from dataclasses import dataclass
from types import FunctionType
from typing import TYPE_CHECKING, Any

from torchrl_warp.core.reference import Reference

RULES = ("reset", "step", "observe")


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
    symbol: str  # in the compiled code
    function: FunctionType
    per_agent: bool


def phases(rules: type[Rules]) -> list[Phase]:
    """Every phase of every rule, in order."""
    found = []
    for rule in RULES:
        name, given = f"{rules.__qualname__}.{rule}", getattr(rules, rule, None)
        if not given:
            raise TypeError(f"{name} is missing: rules need {', '.join(RULES)}")
        for index, function in enumerate(given if isinstance(given, tuple | list) else [given]):
            if not isinstance(function, FunctionType):
                raise TypeError(f"{name} must be a function or a tuple of them, got {function!r}")
            signature = inspect.signature(function)
            count = function.__code__.co_argcount
            if count not in (1, 2) or count != len(signature.parameters):
                raise TypeError(
                    f"{function.__qualname__} must take (self) or (self, agent), not {signature}"
                )
            found.append(Phase(rule, f"tw_{rule}_{index}", function, per_agent=count == 2))
    return found
