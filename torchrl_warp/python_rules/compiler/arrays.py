"""Reading and writing fields. Every index is checked: constant ones while compiling."""

from collections.abc import Callable
from typing import Any

from numba.core import cgutils, types
from numba.core.imputils import RefType, iternext_impl
from numba.extending import lower_builtin

from torchrl_warp.python_rules.compiler.values import (
    BOOL,
    FLOAT,
    INT,
    LONG,
    POINTER,
    REAL,
    WORD,
    Array,
    ArrayIterator,
    Known,
    Plan,
    Refusal,
    common_type,
    constant,
    describe,
    kind,
    nothing,
    tuple_of,
)


def offset(builder: Any, address: Any, words: Any) -> Any:
    return builder.gep(address, [LONG(words) if isinstance(words, int) else words], inbounds=True)


def load(builder: Any, array: Array, address: Any) -> Any:
    if array.shape:
        return address
    if array.kind is float:
        return builder.load(builder.bitcast(address, REAL.as_pointer()))
    word = builder.load(address)
    return (
        builder.sext(word, LONG) if array.kind is int else builder.icmp_signed("!=", word, WORD(0))
    )


def _items(value: types.Type) -> list[tuple[types.Type, Callable[[Any, Any], Any]]]:
    """The parts of a tuple, or anything else whole, each with a way to take it from its value."""
    if not isinstance(value, types.BaseTuple):
        return [(value, lambda builder, whole: whole)]
    return [
        (item, lambda builder, whole, i=i: builder.extract_value(whole, i))  # type: ignore[misc]
        for i, item in enumerate(value)
    ]


def _check_index(label: str, index: types.Type, size: int) -> None:
    if kind(index) is not int:
        hint = ": convert it with int()" if kind(index) else ""
        raise Refusal(f"an index into {label} must be an int, not {describe(index)}{hint}")
    if isinstance(index, types.IntegerLiteral) and not -size <= index.literal_value < size:
        raise Refusal(f"index {index.literal_value} is out of range for {label}, of size {size}")


def _position(code: Any, label: str, index: Any, size: int) -> Any:
    builder = code.builder
    negative = builder.icmp_signed("<", index, LONG(0))
    position = builder.select(negative, builder.add(index, LONG(size)), index)
    message = f"index out of range for {label}, of size {size}"
    code.fail_if(builder.icmp_unsigned(">=", position, LONG(size)), IndexError, message)
    return position


def _is_slice(index: types.Type) -> bool:
    return isinstance(index, Known) and isinstance(index.value, slice)


def _locate(array: Array, index: types.Type) -> Plan:
    """The part of `array` that `index` names, as an address."""
    indices, part, first = _items(index), array, 0
    if len(indices) > len(array.shape):
        raise Refusal(f"{describe(array)} cannot take {len(indices)} indices")
    while indices and indices[-1][0] == Known(slice(None)):
        indices.pop()
    steps = []
    for number, (item, take) in enumerate(indices):
        size, *rest = part.shape
        part = part.reshaped(*rest)
        if not _is_slice(item):
            _check_index(array.label, item, size)
            steps.append((item, take, size, part.size))
            continue
        span = range(size)[item.value]
        if number + 1 < len(indices) or span.step != 1 or not span:
            raise Refusal(f"a slice of {array.label} must come last, have no step and not be empty")
        first, part = span.start * part.size, part.reshaped(len(span), *rest)

    def emit(code: Any, address: Any, given: Any) -> Any:
        builder = code.builder
        for item, take, size, stride in steps:
            position = _position(
                code, array.label, code.cast(take(builder, given), item, INT), size
            )
            address = offset(builder, address, builder.mul(position, LONG(stride)))
        return offset(builder, address, first)

    return Plan(part, emit)


def store(target: Array, value: types.Type) -> Callable[[Any, Any, Any], None]:
    """How to put a number, a tuple or an array at an address."""
    if target.frozen:
        raise Refusal(f"{target.label} cannot be written: {target.frozen}")
    if kind(value):
        return _fill(target, value)
    if isinstance(value, Array) and value.shape == target.shape:
        return _copy(target, value)
    if not (isinstance(value, types.BaseTuple) and target.shape[:1] == (len(value),)):
        room = f"shape {target.shape}" if target.shape else "one number"
        raise Refusal(f"{describe(value)} does not fit here: {target.label} takes {room}")
    part = target.reshaped(*target.shape[1:])
    writers = [(store(part, item), take) for item, take in _items(value)]

    def write(code: Any, address: Any, given: Any) -> None:
        for i, (write_item, take) in enumerate(writers):
            write_item(
                code, offset(code.builder, address, i * part.size), take(code.builder, given)
            )

    return write


def _fill(target: Array, value: types.Type) -> Callable[[Any, Any, Any], None]:
    if kind(value) is float and target.kind is not float:
        name = target.kind.__name__
        raise Refusal(
            f"{target.label} holds {name}s, and this is a float: convert it with {name}()"
        )

    def write(code: Any, address: Any, given: Any) -> None:
        builder = code.builder
        if target.kind is float:
            word, address = (
                code.cast(given, value, FLOAT),
                builder.bitcast(address, REAL.as_pointer()),
            )
        elif target.kind is bool:
            word = builder.zext(code.cast(given, value, BOOL), WORD)
        else:
            whole = code.cast(given, value, INT)
            word = builder.trunc(whole, WORD)
            lost = builder.icmp_signed("!=", builder.sext(word, LONG), whole)
            code.fail_if(lost, OverflowError, f"the value for {target.label} does not fit 32 bits")
        if target.size == 1:
            builder.store(word, address)
            return
        with cgutils.for_range(builder, LONG(target.size)) as loop:
            builder.store(word, offset(builder, address, loop.index))

    return write


def _copy(target: Array, source: Array) -> Callable[[Any, Any, Any], None]:
    write_item = _fill(target.reshaped(), source.reshaped().value_type)

    def write(code: Any, address: Any, given: Any) -> None:
        builder = code.builder
        if source.kind is target.kind:  # they may overlap
            cgutils.raw_memmove(builder, address, given, LONG(target.size), 4)
            return
        with cgutils.for_range(builder, LONG(target.size)) as loop:
            item = load(builder, source.reshaped(), offset(builder, given, loop.index))
            write_item(code, offset(builder, address, loop.index), item)

    return write


def get_item(container: types.Type, index: types.Type) -> Plan:
    if isinstance(container, types.BaseTuple):
        return _tuple_item(container, index)
    if not isinstance(container, Array):
        raise Refusal(f"only arrays and tuples can be indexed, not {describe(container)}")
    part, locate = _locate(container, index)
    return Plan(part.value_type, lambda code, *both: load(code.builder, part, locate(code, *both)))


def _tuple_item(whole: types.BaseTuple, index: types.Type) -> Plan:
    items = [
        Plan(item, lambda code, given, _, take=take: take(code.builder, given))
        for item, take in _items(whole)
    ]
    if _is_slice(index):
        return tuple_of(items[index.value])
    _check_index("a tuple", index, len(items))
    if isinstance(index, types.IntegerLiteral):
        return items[index.literal_value]
    common = common_type(*whole)

    def emit(code: Any, given: Any, number: Any) -> Any:
        position = _position(code, "a tuple", code.cast(number, index, INT), len(items))
        result, *others = (code.cast(i.emit(code, given, number), i.type, common) for i in items)
        for i, other in enumerate(others, 1):
            chosen = code.builder.icmp_signed("==", position, LONG(i))
            result = code.builder.select(chosen, other, result)
        return result

    return Plan(common, emit)


def set_item(container: types.Type, index: types.Type, value: types.Type) -> Plan:
    if not isinstance(container, Array):
        raise Refusal(f"only the declaration's arrays can be written, not {describe(container)}")
    part, locate = _locate(container, index)
    write = store(part, value)

    def emit(code: Any, address: Any, where: Any, given: Any) -> Any:
        write(code, locate(code, address, where), given)
        return nothing(code)

    return Plan(types.none, emit)


def make_slice(*bounds: types.Type) -> Plan:
    if not all(isinstance(bound, types.IntegerLiteral | types.NoneType) for bound in bounds):
        raise Refusal("the bounds of a slice must be constants: use a loop")
    return constant(slice(*(getattr(bound, "literal_value", None) for bound in bounds)))


@lower_builtin("getiter", Array)
def _iterate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """An iterator is the address of its count of words taken, and that of the array."""
    taken = cgutils.alloca_once_value(builder, WORD(0))
    return cgutils.pack_array(builder, [taken, arguments[0]], POINTER)


@lower_builtin("iternext", ArrayIterator)
@iternext_impl(RefType.UNTRACKED)
def _next(context: Any, builder: Any, signature: Any, arguments: Any, result: Any) -> None:
    array = signature.args[0].array
    part = array.reshaped(*array.shape[1:])
    counter, address = cgutils.unpack_tuple(builder, arguments[0])
    taken = builder.load(counter)
    more = builder.icmp_signed("<", taken, WORD(array.size))
    result.set_valid(more)
    with builder.if_then(more):
        result.yield_(load(builder, part, offset(builder, address, taken)))
        builder.store(builder.add(taken, WORD(part.size)), counter)
