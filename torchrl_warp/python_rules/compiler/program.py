"""Compiles each Python function, once for each set of argument types, to LLVM IR."""

import inspect
import linecache
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
from numba.core import (
    callconv,
    compiler,
    cpu,
    errors,
    funcdesc,
    imputils,
    ir,
    lowering,
    registry,
    ssa,
    typed_passes,
    types,
)
from numba.core.targetconfig import ConfigStack

from torchrl_warp.kernels.toolchain import BuildError
from torchrl_warp.python_rules.compiler import operations
from torchrl_warp.python_rules.compiler.rewrite import Rewriter, Site
from torchrl_warp.python_rules.compiler.values import (
    TYPING,
    WORD,
    Array,
    Call,
    Plan,
    Refusal,
    Row,
    Stream,
    constant,
    nothing,
)
from torchrl_warp.python_rules.fingerprint import is_ours

_MAX_FAILURES = 60_000  # fits `kMaxCauses` in csrc/engine/call.h


def located(message: object, function: FunctionType, line: int | None = None) -> BuildError:
    code = function.__code__
    line = line or code.co_firstlineno
    text = linecache.getline(code.co_filename, line, function.__globals__).strip()
    place = f'  File "{code.co_filename}", line {line}, in {code.co_qualname}'
    return BuildError(f"{message}\n{place}" + f"\n    {text}" * bool(text))


def _summary(error: Exception) -> str:
    """The first line of one of Numba's errors, without its colours and its names for variables."""
    line = re.sub(r"\x1b\[\d*m", "", str(error)).strip().splitlines()[0]
    if clash := re.match(r"Cannot unify (.*) for '(\w*)", line):
        return f"{clash[2] or 'a value'} must keep one type, but is {clash[1]}"
    return line


def _holds(value: types.Type, wanted: Any) -> bool:
    if isinstance(value, types.BaseTuple):
        return any(_holds(item, wanted) for item in value)
    return isinstance(value.type if isinstance(value, types.Optional) else value, wanted)


@dataclass
class Routine:
    descriptor: Any
    failure: str | None  # how a function of the library can fail


class _Failures(callconv.CPUCallConv):
    """Makes every exception a status code: the index of its message."""

    code: "Code"

    def return_user_exc(self, builder: Any, exc: type, exc_args: Any = None, *_: Any, **__: Any):  # type: ignore[no-untyped-def]
        self.code.fail(builder, ": ".join(filter(None, [exc.__name__, *map(str, exc_args or ())])))


class _Target(cpu.CPUContext):
    call_conv: Any = None


class Code(lowering.Lower):
    """Writes one function's IR. Plans emit theirs through it."""

    def __init__(self, program: "Program", function: FunctionType, *arguments: Any) -> None:
        super().__init__(program.context, program, *arguments, metadata={})
        self.program, self.python_function, self.in_library = program, function, is_ours(function)
        self.failure: str | None = None

    def lower_inst(self, statement: Any) -> None:
        self.call_conv.code = self
        super().lower_inst(statement)

    def lower_assign(self, result: types.Type, assignment: ir.Assign) -> Any:
        value = assignment.value
        if isinstance(result, Site):
            return nothing(self)
        if isinstance(value, ir.Expr) and value.op == "call":
            plan = self.typeof(value.func.name).plan(*(self.typeof(a.name) for a in value.args))
            operands = [self.loadvar(argument.name) for argument in value.args]
            return self.cast(plan.emit(self, *operands), plan.type, result)
        return super().lower_assign(result, assignment)

    def cast(self, value: Any, source: types.Type, target: types.Type) -> Any:
        return self.context.cast(self.builder, value, source, target)

    def fail(self, builder: Any, message: str) -> None:
        self.failure = self.failure or message
        code = self.python_function.__code__
        place = f"{Path(code.co_filename).name}, line {self.loc.line}, in {code.co_qualname}"
        builder.ret(WORD(self.program.number(f"{message} ({place})")))

    def fail_if(self, condition: Any, exception: type, message: str) -> None:
        with self.builder.if_then(condition, likely=False):
            self.call_conv.return_user_exc(self.builder, exception, (message,))

    def call(self, function: FunctionType, operands: Sequence[types.Type], *values: Any) -> Any:
        routine = self.program.compile(function, operands)
        self.call_conv.code = self  # compiling the callee has changed it
        descriptor, builder = routine.descriptor, self.builder
        arguments = list(map(self.cast, values, operands, descriptor.argtypes))
        status, result = self.program.invoke(builder, descriptor, arguments)
        with builder.if_then(status.is_error, likely=False):
            if routine.failure:  # reported at the line that called the library
                self.fail(builder, routine.failure)
            else:
                builder.ret(status.code)
        signature = SimpleNamespace(return_type=descriptor.restype)
        return imputils.fix_returning_optional(self.context, builder, signature, status, result)


class Program:
    """All the functions of one environment. To Numba it is the library that receives their IR."""

    def __init__(self) -> None:
        self.modules: list[llvm.ModuleRef] = []
        # By status code: 0 is success, and 1 an exception inside one of Numba's own functions.
        self.messages = ["", "an operation raised an exception"]
        self._routines: dict[Any, Routine | None] = {}
        self.context = _Target.__new__(_Target)
        self.context.__dict__ = vars(registry.cpu_target.target_context).copy()
        self.context.enable_nrt, self.context.cached_internal_func = False, {}
        self.context.call_conv = _Failures(self.context)
        self.context.error_model = callconv.create_error_model("python", self.context)

    def add_ir_module(self, module: Any) -> None:
        self.modules.append(llvm.parse_assembly(str(module)))

    def create_ir_module(self, name: str) -> Any:
        return self.context.create_module(name)

    def add_linking_library(self, library: Any) -> None:
        self.modules.append(library._get_module_for_linking().clone())

    def number(self, message: str) -> int:
        if message not in self.messages and len(self.messages) < _MAX_FAILURES:
            self.messages.append(message)
        return self.messages.index(message) if message in self.messages else 1

    def invoke(self, builder: Any, descriptor: Any, arguments: Sequence[Any]) -> tuple[Any, Any]:
        """Calls a compiled function, and returns its status and its result."""
        callee = self.context.declare_function(builder.module, descriptor)
        return self.context.call_conv.call_function(
            builder, callee, descriptor.restype, descriptor.argtypes, arguments
        )

    def plan(self, resolve: Callable[..., Plan | Call], *operands: types.Type) -> Plan:
        plan = resolve(*operands)
        if isinstance(plan, Plan):
            return plan
        result = self.compile(plan.function, operands).descriptor.restype
        return Plan(result, lambda code, *values: code.call(plan.function, operands, *values))

    def plan_call(self, method: str | None, keywords: Sequence[str], *operands: types.Type) -> Plan:
        """A call of the first operand, or of its `method`. The last operands are `keywords`."""
        callee, first = operations.method(method, operands[0]) if method else (operands[0], None)
        given = [Plan(t, lambda code, *all_, i=i: all_[i]) for i, t in enumerate(operands)][1:]
        if first:
            given.insert(0, Plan(first.type, lambda code, owner, *_: first.emit(code, owner)))
        target = operations.implementation(callee)
        count = len(given) - len(keywords)
        try:
            bound = inspect.signature(
                target.function if isinstance(target, Call) else target, follow_wrapped=False
            ).bind(*given[:count], **dict(zip(keywords, given[count:], strict=True)))
        except TypeError as error:
            raise Refusal(f"in compiled rules, {callee}(): {error}") from None
        bound.apply_defaults()
        values = [*bound.args, *bound.kwargs.values()]
        arguments = [value if isinstance(value, Plan) else constant(value) for value in values]
        resolve = (lambda *_: target) if isinstance(target, Call) else target
        plan = self.plan(resolve, *(argument.type for argument in arguments))
        return Plan(
            plan.type,
            lambda code, *all_: plan.emit(code, *(a.emit(code, *all_) for a in arguments)),
        )

    def compile(self, function: FunctionType, operands: Sequence[types.Type]) -> Routine:
        key = function, tuple(map(types.unliteral, operands))
        if key not in self._routines:
            self._routines[key] = None
            try:
                self._routines[key] = self._compile(*key)
            except BaseException:
                del self._routines[key]
                raise
        if (routine := self._routines[key]) is None:
            raise Refusal(f"{function.__name__} calls itself, and compiled rules have no recursion")
        return routine

    def _compile(self, function: FunctionType, arguments: tuple[types.Type, ...]) -> Routine:
        def refuse(message: object, line: int | None = None) -> Exception:
            # A fault in a call of the library is the caller's.
            return Refusal(message) if is_ours(function) else located(message, function, line)

        code = function.__code__
        unusual = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR
        if code.co_flags & unusual or code.co_exceptiontable:
            raise refuse("compiled rules have no try, with, yield, comprehensions or *arguments")
        sites: list[Site] = []
        try:
            body = compiler.run_frontend(function)
            rewriter = Rewriter(body, arguments, self)
            sites = rewriter.sites
            rewriter.run()
            body = ssa.reconstruct_ssa(body)
            typemap, result, calltypes, _ = typed_passes.type_inference_stage(
                TYPING, self.context, body, arguments, None
            )
        except Refusal as refusal:
            raise refuse(refusal) from None
        except BuildError as error:
            line = next(site.loc.line for site in sites if site.planning)
            raise located(f"{error}\ncalled from", function, line) from None
        except (errors.NumbaError, errors.UnsupportedBytecodeError) as error:
            if site := next((site for site in sites if site.refusal), None):
                raise refuse(site.refusal, site.loc.line) from None
            loc = getattr(error, "loc", None)
            raise refuse(_summary(error), loc and loc.line) from None
        if _holds(result, Stream):
            raise refuse("a random stream cannot be returned: make it first, and pass it in")
        for block in body.blocks.values():
            for step in block.find_insts(ir.Assign):
                joins = isinstance(step.value, ir.Expr) and step.value.op == "phi"
                unset = joins and any(v is ir.UNDEFINED for v in step.value.incoming_values)
                if unset and _holds(typemap[step.target.name], Array | Row | Stream):
                    name = step.target.unversioned_name
                    raise refuse(f"{name!r} may be used before it is set", step.loc.line)

        state = compiler.StateDict(func_ir=body, typemap=typemap, calltypes=calltypes)
        typed_passes.PreLowerStripPhis().run_pass(state)
        descriptor = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            state.func_ir, typemap, result, calltypes, self.context.mangler, False, False, ()
        )
        with self.context.push_code_library(self), ConfigStack().enter(compiler.Flags()):
            writer = Code(self, function, descriptor, state.func_ir)
            writer.lower()
        return Routine(descriptor, writer.failure if writer.in_library else None)
