"""Every function and attribute that compiled rules can use, and what each compiles to."""

import functools
import inspect
import math as python_math
import operator
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any

import numpy as np
from numba.core import types

from torchrl_warp.core import math
from torchrl_warp.python_rules.compiler import arrays, library, numbers, row
from torchrl_warp.python_rules.compiler.values import (
    NOTHING,
    Array,
    Call,
    Known,
    Plan,
    Refusal,
    Row,
    Stream,
    common_type,
    constant,
    describe,
    native,
)
from torchrl_warp.python_rules.fingerprint import attribute, is_foreign, is_namespace
from torchrl_warp.python_rules.rules import Rules

_REDUCTIONS = {
    "sum": library.total,
    "min": library.least,
    "max": library.greatest,
    "any": library.any_of,
    "all": library.all_of,
}
_MISSING = object()


def _same(result: types.Type) -> Plan:
    return Plan(result, lambda code, value: value)


def _flat(array: types.Type) -> Plan:
    if not isinstance(array, Array):
        raise Refusal(f"expected an array, got {describe(array)}")
    return _same(array.reshaped(array.size))


def _length(value: types.Type) -> Plan:
    if not isinstance(value, Array | types.BaseTuple):
        raise Refusal(f"{describe(value)} has no length")
    return constant(value.shape[0] if isinstance(value, Array) else len(value))


def _extreme(pair: Any, many: Any) -> Callable[..., Plan | Call]:
    """`min` or `max`: of one array or tuple, or of several numbers."""

    def resolve(first: types.Type, *others: types.Type) -> Plan | Call:
        if not others:
            return Call(many)
        numbers.require_numbers("min or max", first, *others)
        common = common_type(first, *others)

        def emit(code: Any, *values: Any) -> Any:
            return functools.reduce(lambda a, b: code.call(pair, (common, common), a, b), values)

        return numbers.converted(Plan(common, emit), (first, *others), common)

    return resolve


def _whole(rounding: Any) -> Callable[..., Plan | Call]:
    """Ints are whole already, and large ones would not survive as floats."""
    return lambda x: Call(rounding) if isinstance(x, types.Float) else numbers.to_int(x)


def _range(*bounds: types.Type) -> Plan:
    if not all(isinstance(bound, types.Integer) for bound in bounds):
        raise Refusal(f"range() takes ints, got {', '.join(map(describe, bounds))}")
    return native(range, *bounds)


# Functions that the compiler handles itself: each maps the types of its operands to a plan.
_PRIMITIVES: dict[Any, Callable[..., Plan | Call]] = {
    **dict.fromkeys((float, np.float32, np.float64), numbers.to_float),
    **dict.fromkeys((int, np.int32, np.int64), numbers.to_int),
    **dict.fromkeys((bool, np.bool_), numbers.to_bool),
    **dict.fromkeys((abs, np.abs, python_math.fabs), functools.partial(numbers.operate, abs)),
    **dict.fromkeys((pow, np.power), functools.partial(numbers.operate, operator.pow)),
    **dict.fromkeys((math.sqrt, python_math.sqrt, np.sqrt), numbers.exact("sqrt")),
    **dict.fromkeys((math.floor, np.floor), numbers.exact("floor")),
    **dict.fromkeys((math.rint, np.rint), numbers.exact("roundeven")),
    **dict.fromkeys((python_math.copysign, np.copysign), numbers.exact("copysign", 2)),
    **dict.fromkeys((min, np.minimum), _extreme(library.minimum, library.least)),
    **dict.fromkeys((max, np.maximum), _extreme(library.maximum, library.greatest)),
    **dict.fromkeys((print, breakpoint), lambda *_, **__: NOTHING),
    **dict.fromkeys((str, repr, format), lambda *_: constant("{...}")),
    **{function: functools.partial(native, function) for function in (enumerate, zip)},
    math.fma: numbers.exact("fma", 3),
    math.to_bits: numbers.to_bits,
    math.from_bits: numbers.from_bits,
    library.stream_words: lambda stream: _same(Array("a random stream", (4,), int)),
    Rules.random: row.random,
    python_math.floor: _whole(library.floor),
    python_math.ceil: _whole(library.ceil),
    round: _whole(library.rounded),
    range: _range,
    len: _length,
    slice: arrays.make_slice,
}

# Functions whose place a Python function takes. The devices' own maths libraries differ.
_SUBSTITUTES: dict[Any, Any] = {
    **{
        getattr(module, name): getattr(math, name)
        for module in (python_math, np)
        for name in math.STANDARD
    },
    **dict.fromkeys((python_math.isnan, np.isnan), library.is_nan),
    **dict.fromkeys((python_math.isfinite, np.isfinite), library.is_finite),
    **dict.fromkeys((python_math.radians, np.radians, np.deg2rad), library.radians),
    **dict.fromkeys((python_math.degrees, np.degrees, np.rad2deg), library.degrees),
    python_math.pow: math.pow,
    np.ceil: library.ceil_as_float,
    np.clip: math.clamp,
    np.sign: library.sign,
    np.square: math.square,
    divmod: library.quotient_and_remainder,
    sum: library.total,
    any: library.any_of,
    all: library.all_of,
}


def implementation(callee: types.Type) -> Callable[..., Plan | Call] | Call:
    """The Python function to compile for a callee, or what plans a call of it."""
    if not isinstance(callee, Known):
        raise Refusal(f"{describe(callee)} cannot be called")
    function = callee.value
    if callable(function) and isinstance(function, Hashable):
        if function in _PRIMITIVES:
            return _PRIMITIVES[function]
        function = _SUBSTITUTES.get(function, function)
    if isinstance(function, type) and issubclass(function, BaseException):
        return lambda message="", *_: constant(function(getattr(message, "value", "")))
    module = (
        getattr(function, "__module__", None) or type(getattr(function, "__self__", 0)).__module__
    )
    if isinstance(function, FunctionType) and not is_foreign(function):
        return Call(function)
    hint = "they have arithmetic, tw.math, tuples, the declared arrays and your own functions"
    if "random" in module:
        hint = "draw from self.random(), which follows the seed"
    elif function is super:
        hint = "name the base class, as in Base.step(self)"
    public = [part for part in module.split(".") if part != "builtins" and part[0] != "_"]
    name = ".".join([*public, str(callee)])
    raise Refusal(f"{name} is not available in compiled rules: {hint}")


def get_attribute(name: str, owner: types.Type) -> Plan | Call:
    if isinstance(owner, Row):
        return row.get_attribute(owner, name)
    if isinstance(owner, Array) and name in ("shape", "size"):
        return constant(getattr(owner, name))
    if isinstance(owner, Known) and owner.value is Rules.random:
        raise Refusal(f"self.random gives a stream when it is called: write self.random().{name}")
    if isinstance(owner, Known) and is_namespace(owner.value):
        if (value := attribute(owner.value, name, _MISSING)) is _MISSING:
            if owner.value is np and name == "random":
                raise Refusal("np.random is not available: draw from self.random()")
            raise row.unknown(str(owner), name, (n for n in dir(owner.value) if n[0] != "_"))
        return constant(value, f"{owner}.{name}")
    raise Refusal(f"compiled rules cannot use {name!r} of {describe(owner)}")


def method(name: str, owner: types.Type) -> tuple[types.Type, Plan | None]:
    """The callee of `owner.name(...)`, and how to make its first argument if it takes `owner`."""
    if isinstance(owner, Stream):
        names = [name for name in vars(library.Stream) if name[0] != "_"]
        if name not in names:
            raise row.unknown("a random stream", name, names)
        return Known(getattr(library.Stream, name)), _same(owner)
    if isinstance(owner, Array) and name in _REDUCTIONS:
        return Known(_REDUCTIONS[name]), _flat(owner)
    bound = isinstance(owner, Row) and not owner.part
    if bound and isinstance(inspect.getattr_static(owner.scope.rules, name, None), staticmethod):
        bound = False
    callee = get_attribute(name, owner)
    if isinstance(callee, Call):
        raise Refusal(f"the property {name!r} cannot be called")
    return callee.type, _same(owner) if bound else None


def operate(function: Any, *operands: types.Type) -> Plan | Call:
    if function is operator.contains:
        return Call(library.contains)
    if function in (operator.is_, operator.is_not, operator.not_):
        if function is operator.not_:
            numbers.require_numbers("not", *operands)
        return native(function, *operands)
    return numbers.operate(function, *operands)
