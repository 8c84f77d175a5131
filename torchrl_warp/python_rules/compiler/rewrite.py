"""Turns each operation in Numba's IR into a call of a `Site`, which `operations` then plans."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numba.core import errors, ir, ir_utils, types, typing

from torchrl_warp.python_rules.compiler import arrays, operations, row, unset
from torchrl_warp.python_rules.compiler.values import (
    NOTHING,
    Known,
    Plan,
    Refusal,
    Row,
    common_type,
    constant,
    describe,
    kind,
    tuple_of,
)
from torchrl_warp.python_rules.fingerprint import attribute, is_namespace

_LOOPING = ("iternext", "pair_first", "pair_second", "exhaust_iter", "cast", "null", "undef")


class Site(types.Callable, types.Dummy):
    """One operation in the source. Inference may try it with several types before they settle."""

    def __init__(self, plan: Callable[..., Plan], loc: ir.Loc) -> None:
        self.plan, self.loc = plan, loc
        self.refusal: Refusal | None = None
        self.planning = False  # stays set if a function that it calls cannot be compiled
        super().__init__(f"operation {id(self)}")

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        try:
            self.refusal, self.planning = None, True
            result = self.plan(*args).type
        except Refusal as refusal:
            self.refusal, self.planning = refusal, False
            raise errors.TypingError(str(refusal)) from None
        self.planning = False
        return typing.signature(result, *args)

    def get_call_signatures(self) -> Any:
        return (), True

    def get_impl_key(self, signature: Any) -> Any:
        return self


def _raise(exception: types.Type) -> Plan:
    error = exception.value if isinstance(exception, Known) else None
    if isinstance(error, type):
        error = error()
    if not isinstance(error, BaseException):
        raise Refusal(f"only exceptions can be raised, not {describe(exception)}")

    def emit(code: Any, _: Any) -> Any:
        code.fail_if(constant(True).emit(), type(error), str(error))
        return NOTHING.emit(code)

    return Plan(types.none, emit)


def _build_tuple(*items: types.Type) -> Plan:
    return tuple_of([Plan(item, lambda code, *all_, i=i: all_[i]) for i, item in enumerate(items)])


def _loop_over(values: types.Type) -> Plan:
    """Numba loops only over tuples whose items have one type."""
    if isinstance(values, types.BaseTuple) and len(values):
        uniform = types.UniTuple(common_type(*values), len(values))
        return Plan(uniform, lambda code, given: code.cast(given, values, uniform))
    if not isinstance(values, types.IterableType):
        raise Refusal(f"cannot loop over {describe(values)}")
    return Plan(values, lambda code, given: given)


def _refuse(message: str, *_: types.Type) -> Plan:
    raise Refusal(message)


class Rewriter:
    """`program` plans calls, and compiles the Python functions that stand in for operations."""

    def __init__(self, function: Any, arguments: Sequence[types.Type], program: Any) -> None:
        self._function, self._arguments, self._program = function, arguments, program
        self.sites: list[Site] = []

    def run(self) -> None:
        function = self._function
        for block in function.blocks.values():
            branch = block.terminator
            value = self._settled(branch.cond) if isinstance(branch, ir.Branch) else NotImplemented
            if value is not NotImplemented:
                block.body[-1] = ir.Jump(branch.truebr if value else branch.falsebr, branch.loc)
        # What a constant switches off may use fields that this configuration lacks.
        for label in ir_utils.compute_cfg_from_blocks(function.blocks).dead_nodes():
            del function.blocks[label]
        calls = (call for b in function.blocks.values() for call in b.find_exprs("call"))
        self._callees = {call.func.name for call in calls}
        unset.add_guards(function.blocks)
        for block in function.blocks.values():
            block.body = [new for old in block.body for new in self._statement(old, block.scope)]
        function._definitions = ir_utils.build_definitions(function.blocks)

    def _definition(self, variable: ir.Var) -> Any:
        definitions = self._function._definitions[variable.name]
        return definitions[0] if len(definitions) == 1 else None

    def _settled(self, variable: ir.Var) -> Any:
        """The variable's value if that is known before running, and otherwise NotImplemented."""
        match self._definition(variable):
            case ir.Const(value=value) | ir.Global(value=value) | ir.FreeVar(value=value):
                return value
            case ir.Var() as other:
                return self._settled(other)
            case ir.Arg(index=index) if isinstance(self._arguments[index], Row):
                return self._arguments[index]
            case ir.Expr(op="getattr") as expression:
                owner, name = self._settled(expression.value), expression.attr
                if isinstance(owner, Row):
                    if name == "constants" and not owner.part:
                        return Row(owner.scope, name)
                    value = row.constants(owner).get(name, NotImplemented)
                    return NotImplemented if isinstance(value, property) else value
                if is_namespace(owner):
                    return attribute(owner, name, NotImplemented)
            case ir.Expr(op="binop" | "unary" | "call") as expression:
                function, operands = self._operation(expression)
                values = [self._settled(operand) for operand in operands]
                simple = all(isinstance(v, str) or kind(constant(v).type) for v in values)
                if simple and function in (bool, operator.not_, *operations.numbers.COMPARISONS):
                    return function(*values)
        return NotImplemented

    def _operation(self, expression: ir.Expr) -> tuple[Any, list[ir.Var]]:
        if expression.op == "call":
            return self._settled(expression.func), list(expression.args)
        if expression.op == "unary":
            return expression.fn, [expression.value]
        function = expression.immutable_fn if expression.op == "inplace_binop" else expression.fn
        return function, [expression.lhs, expression.rhs]

    def _statement(self, statement: Any, scope: ir.Scope) -> Iterator[Any]:
        loc = statement.loc

        def site(resolve: Callable[..., Any], *operands: ir.Var, target: Any = None) -> Any:
            self.sites.append(Site(functools.partial(self._program.plan, resolve), loc))
            callee, target = scope.redefine("$site", loc), target or scope.redefine("$result", loc)
            holder = type("Holder", (), {"_numba_type_": self.sites[-1]})()
            yield ir.Assign(ir.Global("site", holder, loc), callee, loc)
            yield ir.Assign(ir.Expr.call(callee, operands, (), loc), target, loc)
            return target

        match statement:
            case unset.Guard():
                yield from site(statement.plan, statement.flag)
            case ir.SetItem():
                yield from site(arrays.set_item, statement.target, statement.index, statement.value)
            case ir.SetAttr():
                resolve = functools.partial(row.set_attribute, statement.attr)
                yield from site(resolve, statement.target, statement.value)
            case ir.Raise(exception=ir.Var()):
                yield from site(_raise, statement.exception)
                yield ir.StaticRaise(RuntimeError, None, loc)  # never reached
            case ir.Assign(value=ir.Expr(op="getiter")):
                values = yield from site(_loop_over, statement.value.value)
                yield ir.Assign(ir.Expr.getiter(values, loc), statement.target, loc)
            case ir.Assign(value=ir.Expr(op="getattr")) if self._is_method(statement.target):
                pass
            case ir.Assign() if planned := self._value(statement.value):
                yield from site(*planned, target=statement.target)
            case ir.Assign() | ir.Jump() | ir.Branch() | ir.Return():
                yield statement
            case _:
                yield from site(functools.partial(_refuse, "compiled rules cannot do this"))
                yield statement

    def _is_method(self, variable: ir.Var) -> bool:
        is_attribute = getattr(self._definition(variable), "op", None) == "getattr"
        return is_attribute and variable.name in self._callees and variable.is_temp

    def _value(self, value: Any) -> tuple[Any, ...] | None:
        """What plans an expression and its operands, or None to leave it to Numba."""
        partial = functools.partial
        match value:
            case ir.Global() | ir.FreeVar() if value.value is ir.UNDEFINED:
                return (partial(_refuse, f"the name {value.name!r} is not defined"),)
            case ir.Const() | ir.Global() | ir.FreeVar():
                return (partial(constant, value.value, getattr(value, "name", "a constant")),)
            case ir.Expr(op="binop" | "inplace_binop" | "unary"):
                function, operands = self._operation(value)
                return partial(operations.operate, function), *operands
            case ir.Expr(op="getattr"):
                owner = self._settled(value.value)
                if isinstance(owner, tuple) and is_namespace(owner):
                    return (partial(operations.get_attribute, value.attr, Known(owner)),)
                return partial(operations.get_attribute, value.attr), value.value
            case ir.Expr(op="getitem"):
                return arrays.get_item, value.value, value.index
            case ir.Expr(op="static_getitem"):  # the parts of an unpacked tuple
                return None
            case ir.Expr(op="build_tuple" | "build_list" | "build_set"):
                return _build_tuple, *value.items
            case ir.Expr(op="call") if not (value.vararg or value.varkwarg):
                name, callee = None, value.func
                if self._is_method(callee):
                    name, callee = self._definition(callee).attr, self._definition(callee).value
                keywords = dict(value.kws)
                resolve = partial(self._program.plan_call, name, tuple(keywords))
                return resolve, callee, *value.args, *keywords.values()
            case ir.Expr() if value.op not in _LOOPING:
                what = "dicts, comprehensions, inner functions or *arguments"
                return (partial(_refuse, f"compiled rules have no {what}"),)
        return None
