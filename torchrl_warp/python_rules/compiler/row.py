"""The attributes of `self`: where each lies in the row, and which rules may read or write it."""

import difflib
import inspect
from collections.abc import Iterable
from typing import Any

from numba.core import cgutils, types

from torchrl_warp.kernels.layout import Slot
from torchrl_warp.python_rules.compiler import arrays
from torchrl_warp.python_rules.compiler.values import (
    INT,
    WORD,
    Array,
    Call,
    Plan,
    Refusal,
    Row,
    Scope,
    Stream,
    constant,
    describe,
    kind,
    nothing,
)

PARTS = ("state", "params", "tables", "constants")
_GIVEN = ("clock", "episode_length", "action")
_RESULTS = ("reward", "terminated")


def _observations(scope: Scope) -> list[str]:
    layout = scope.layout
    return [key[0] for key, slot in layout.slots.items() if slot.word in layout.observation_words]


def written_slots(scope: Scope) -> list[Slot]:
    """What the phase's rule is there to set."""
    slots, rule = scope.layout.slots, scope.phase.rule
    if rule == "observe":
        return [slots[name,] for name in _observations(scope)]
    state = [slot for key, slot in slots.items() if key[0] == "state"]
    return state + [slots[name,] for name in _RESULTS if rule == "step"]


def _slots(row: Row) -> dict[str, Slot]:
    layout = row.scope.layout
    if row.part == "tables":
        return layout.tables
    if row.part:
        return {key[1]: slot for key, slot in layout.slots.items() if key[0] == row.part}
    names = (*_GIVEN, *_RESULTS, *_observations(row.scope))
    return {name: layout.slots[name,] for name in names}


def constants(row: Row) -> dict[str, Any]:
    """The attributes that are settled before compiling."""
    layout, rules = row.scope.layout, row.scope.rules
    if row.part:
        return dict(layout.declaration.constants) if row.part == "constants" else {}
    own = {n: inspect.getattr_static(rules, n) for n in dir(rules) if not n.startswith("__")}
    if clashes := own.keys() & {*_slots(row), *PARTS, "agents"}:
        raise Refusal(f"{rules.__qualname__}.{min(clashes)} hides self.{min(clashes)}: rename it")
    return {**own, "agents": layout.agents}


def unknown(owner: str, name: str, names: Iterable[str]) -> Refusal:
    names = sorted(names)
    close = difflib.get_close_matches(name, names, 1)
    hint = f"did you mean {close[0]!r}?" if close else f"it has {', '.join(names) or 'nothing'}"
    return Refusal(f"{owner} has no {name!r}; {hint}")


def _field(row: Row, name: str) -> Plan:
    """A declared attribute's address."""
    slots, phase, label = _slots(row), row.scope.phase, f"{row}.{name}"
    if name not in slots:
        raise unknown(str(row), name, [*slots, *constants(row), *(() if row.part else PARTS)])
    slot = slots[name]
    if not row.part:
        only = dict.fromkeys(_observations(row.scope), "observe")
        only |= {"action": "step", "reward": "step"}
        if only.get(name, phase.rule) != phase.rule:
            raise Refusal(f"{label} exists only in {only[name]}, and this runs in {phase.rule}")
    frozen = ""
    if row.part in ("params", "tables") or (not row.part and name in _GIVEN):
        frozen = "it is read-only"
    if not frozen and slot not in written_slots(row.scope):
        frozen = f"{phase.rule} may only read it"
    if not frozen and phase.per_agent and not slot.field.shape:
        frozen = "all agents would write it at once. Do that in a phase that takes only (self)"

    def emit(code: Any, both: Any) -> Any:
        base = code.builder.extract_value(both, int(row.part == "tables"))
        return arrays.offset(code.builder, base, slot.word)

    return Plan(Array(label, slot.field.shape, slot.field.dtype, frozen), emit)


def get_attribute(row: Row, name: str) -> Plan | Call:
    if name in (settled := constants(row)):
        value = settled[name]
        return Call(value.fget) if isinstance(value, property) else constant(value, f"{row}.{name}")
    if not row.part and name in PARTS:
        return Plan(Row(row.scope, name), lambda code, both: both)
    array, locate = _field(row, name)
    return Plan(
        array.value_type, lambda code, both: arrays.load(code.builder, array, locate(code, both))
    )


def set_attribute(name: str, row: types.Type, value: types.Type) -> Plan:
    if not isinstance(row, Row) or name in constants(row) or (name in PARTS and not row.part):
        raise Refusal(f"{describe(row)}.{name} cannot be written: it is read-only")
    if not row.part and name not in _slots(row):
        refusal = unknown("self", name, _slots(row))
        raise Refusal(f"{refusal} (what lasts between steps must be declared as state)")
    array, locate = _field(row, name)
    if array.shape and not array.frozen:
        raise Refusal(f"{array.label} is an array: write {array.label}[:] = ... or its elements")
    write = arrays.store(array, value)

    def emit(code: Any, both: Any, given: Any) -> Any:
        write(code, locate(code, both), given)
        return nothing(code)

    return Plan(types.none, emit)


def random(row: Row, stream: Any = 0) -> Plan:
    if kind(stream) is not int:
        raise Refusal(f"the number of a random stream must be an int, not {describe(stream)}")
    slots = row.scope.layout.slots
    key, clock = slots["episode_key",].word, slots["clock",].word

    def emit(code: Any, both: Any, number: Any) -> Any:
        builder = code.builder
        base = builder.extract_value(both, 0)
        words = [builder.load(arrays.offset(builder, base, w)) for w in (key, key + 1, clock)]
        words[1] = builder.add(words[1], builder.trunc(code.cast(number, stream, INT), WORD))
        address = cgutils.alloca_once(builder, WORD, 4)
        for index, word in enumerate([*words, WORD(0)]):
            builder.store(word, arrays.offset(builder, address, index))
        return address

    return Plan(Stream(), emit)
