"""Reads a function into blocks of simple instructions. Only this module knows Numba."""

import dis
import functools
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from numba.core import analysis, bytecode, errors, interpreter, ir

from torchrl_warp.python_rules.compiler.code import Refusal

_UNSUPPORTED = {
    "PUSH_EXC_INFO": "try or with",
    **dict.fromkeys(("DELETE_FAST", "DELETE_DEREF", "DELETE_ATTR", "DELETE_SUBSCR"), "del"),
    **dict.fromkeys(("STORE_GLOBAL", "DELETE_GLOBAL"), "global variables: declare state"),
    "IMPORT_NAME": "import",
    "LOAD_BUILD_CLASS": "class definitions",
    "SEND": "yield from or await",
    **dict.fromkeys(("SET_ADD", "MAP_ADD"), "set or dict comprehensions"),
    "UNPACK_EX": "starred assignments",
}


class Instruction(NamedTuple):
    operation: str
    target: str | None  # the variable that gets the result
    operands: tuple[str, ...]
    detail: Any
    line: int


class Loop(NamedTuple):
    labels: set[int]
    assigned: set[str]
    iterator: str | None  # the variable that a `for` takes its items from


@dataclass(frozen=True)
class Function:
    blocks: dict[int, list[Instruction]]  # each comes after all that lead to it, except by looping
    loops: dict[int, Loop]  # by the label of the first block
    live: dict[int, set[str]]  # the variables that may be read from each block on


class _Global(NamedTuple):
    """Numba looks globals up as it reads. It finds these, so its result suits any values."""

    name: str


class _Reader(interpreter.Interpreter):
    def _remove_unused_temporaries(self) -> None:
        """Numba's own drops temporaries that are still needed, as in `(x := y) > 0`."""


def _stand_in(code: CodeType) -> FunctionType:
    cells = tuple(CellType(None) for _ in code.co_freevars)
    return FunctionType(code, {name: _Global(name) for name in code.co_names}, closure=cells)


@functools.lru_cache(4096)
def signature(code: CodeType) -> inspect.Signature:
    """Without defaults, which belong to a function and not to its code."""
    return inspect.signature(_stand_in(code))


def read(code: CodeType) -> Function:
    # Code objects that differ only in their lines are equal.
    return _read(code, code.co_linetable)


@functools.lru_cache(4096)
def _read(code: CodeType, lines: bytes) -> Function:
    _refuse_unsupported(code)
    try:
        identity = bytecode.FunctionIdentity.from_function(_stand_in(code))
        blocks = _Reader(identity).interpret(bytecode.ByteCode(identity)).blocks
    except errors.NotDefinedError as error:
        line = error.loc and error.loc.line
        raise Refusal(f"{error.name!r} is used before it is set").at(code, line) from None
    except (errors.NumbaError, errors.UnsupportedBytecodeError, NotImplementedError) as error:
        reason = str(error).strip().splitlines()[0]
        raise Refusal(f"this function cannot be compiled: {reason}").at(code) from None

    _join_split_headers(blocks)
    graph = analysis.compute_cfg_from_blocks(blocks)
    translated = {label: list(_instructions(blocks[label])) for label in graph.topo_order()}
    loops = {}
    for label, block in translated.items():
        turns = [each.operands[0] for each in block if each.operation == "iternext"]
        if turns or label in graph.loops():  # a `for` that always breaks has no way back
            labels = graph.loops()[label].body if label in graph.loops() else {label}
            assigned = {
                each.target for inner in labels for each in translated[inner] if each.target
            }
            loops[label] = Loop(labels, assigned, next(iter(turns), None))
    uses = analysis.compute_use_defs(blocks)
    live = analysis.compute_live_map(graph, blocks, uses.usemap, uses.defmap)
    return Function(
        translated, loops, {k: {*names, *code.co_cellvars} for k, names in live.items()}
    )


def _join_split_headers(blocks: dict[int, ir.Block]) -> None:
    """The first instruction of a long `for` has a prefix, of which Numba makes a block."""
    graph = analysis.compute_cfg_from_blocks(blocks)
    for label, block in list(blocks.items()):
        (before, _), *others = list(graph.predecessors(label)) or [(None, None)]
        if not others and before in graph.loops() and any(block.find_exprs("iternext")):
            first = blocks[before]
            only_prefix = all(
                isinstance(getattr(s, "value", None), ir.Var) for s in first.body[:-1]
            )
            if only_prefix and isinstance(first.terminator, ir.Jump):
                first.body[-1:] = blocks.pop(label).body


def _refuse_unsupported(code: CodeType) -> None:
    for instruction in dis.get_instructions(code):
        what = _UNSUPPORTED.get(instruction.opname)
        if instruction.opname == "STORE_DEREF" and instruction.argval in code.co_freevars:
            what = "nonlocal variables"
        if what:
            line = instruction.positions and instruction.positions.lineno
            raise Refusal(f"compiled rules have no {what}").at(code, line)


def _instructions(block: ir.Block) -> Iterator[Instruction]:
    # An inner function reads its free variables when it runs, and not when it is made.
    closures = {each.closure.name for each in block.find_exprs("make_function") if each.closure}
    for statement in block.body:
        target = statement.target.name if isinstance(statement, ir.Assign) else None
        if target not in closures:
            operation, detail, *operands = _translate(statement)
            names = tuple(operand.name for operand in operands)
            yield Instruction(operation, target, names, detail, statement.loc.line)


def _translate(statement: Any) -> tuple[Any, ...]:
    """The operation, its detail and its operands."""
    match statement:
        case ir.Assign(value=value):
            return _expression(value, statement.target.name)
        case ir.SetItem():
            return "setitem", None, statement.target, statement.index, statement.value
        case ir.SetAttr():
            return "setattr", statement.attr, statement.target, statement.value
        case ir.Jump():
            return "jump", statement.target
        case ir.Branch():
            return "branch", (statement.truebr, statement.falsebr), statement.cond
        case ir.Return():
            return "return", None, statement.value
        case ir.Raise(exception=ir.Var()):
            return "raise", None, statement.exception
    return "unsupported", None


def _expression(value: Any, target: str) -> tuple[Any, ...]:
    match value:
        case ir.Var():
            return "copy", None, value
        case ir.Arg():
            return "argument", value.index
        case ir.Global(value=_Global(name)):
            return "global", name
        case ir.Const() | ir.Global():
            return "constant", value.value
        case ir.FreeVar():
            return "free", value.name
        case ir.Yield():
            return "yield", None, value.value
        case ir.Expr(op="cast"):
            return "copy", None, value.value
        case ir.Expr(op="null" | "undef"):
            return "unset", None
        case ir.Expr(op="binop"):
            return "operate", value.fn, value.lhs, value.rhs
        case ir.Expr(op="unary"):
            return "operate", value.fn, value.value
        case ir.Expr(op="inplace_binop"):
            return "update", value.immutable_fn, value.lhs, value.rhs
        case ir.Expr(op="getattr") if "list_append" in target or "list_extend" in target:
            return "grower", value.attr, value.value  # of a list that is still being written
        case ir.Expr(op="getattr"):
            return "getattr", value.attr, value.value
        case ir.Expr(op="getitem"):
            return "getitem", None, value.value, value.index
        case ir.Expr(op="static_getitem"):
            return "part", value.index, value.value
        case ir.Expr(op="pair_first" | "pair_second"):
            return "part", int(value.op == "pair_second"), value.value
        case ir.Expr(op="exhaust_iter"):
            return "unpack", value.count, value.value
        case ir.Expr(op="getiter" | "iternext"):
            return value.op, None, value.value
        case ir.Expr(op="build_tuple" | "build_list" | "build_set"):
            return value.op, None, *value.items
        case ir.Expr(op="build_map"):
            return value.op, None, *(each for pair in value.items for each in pair)
        case ir.Expr(op="make_function"):
            return "function", value.code, *filter(None, [value.defaults])
        case ir.Expr(op="call", varkwarg=None):
            keywords, starred = dict(value.kws), [value.vararg] if value.vararg else []
            detail = tuple(keywords), bool(starred)
            return "call", detail, value.func, *value.args, *starred, *keywords.values()
    return "unsupported", None
