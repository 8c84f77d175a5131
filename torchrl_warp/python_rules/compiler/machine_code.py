"""Wraps the phases as the functions that csrc/engine/linked_rules.h calls, for a CPU or a GPU."""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.compiler_lock import global_compiler_lock

from torchrl_warp.kernels.codegen import literal
from torchrl_warp.kernels.layout import Layout
from torchrl_warp.kernels.toolchain import BuildError, Recipe
from torchrl_warp.python_rules.compiler.arrays import offset
from torchrl_warp.python_rules.compiler.program import Program, located
from torchrl_warp.python_rules.compiler.row import written_slots
from torchrl_warp.python_rules.compiler.values import INT, LONG, POINTER, WORD, Row, Scope
from torchrl_warp.python_rules.rules import Rules, phases

_LANES = 32  # `kLinkedLanes`
_OLDEST_GPU = "sm_75"  # the assembler translates its PTX for every later one
_GPU_REGISTERS = 64  # what the CUDA driver's launch bounds always leave a thread


def _define(module: ir.Module, name: str) -> tuple[Any, ...]:
    signature = ir.FunctionType(ir.VoidType(), [POINTER, POINTER, WORD])
    function = ir.Function(module, signature, name)
    for address in function.args[:2]:
        address.add_attribute("noalias")
    return ir.IRBuilder(function.append_basic_block()), *function.args


def _export(program: Program, module: ir.Module, scope: Scope, all_lanes: bool) -> None:
    layout, phase = scope.layout, scope.phase
    routine = program.compile(phase.function, (Row(scope), INT)[: 1 + phase.per_agent])
    if routine.descriptor.restype != types.none:
        message = f"{phase.rule} must return nothing: it sets attributes of self"
        raise located(message, phase.function)
    failure = layout.slots["rule_failure",]

    def run(builder: Any, row: Any, tables: Any, agent: Any) -> None:
        arguments = [cgutils.pack_array(builder, [row, tables]), builder.sext(agent, LONG)]
        status, _ = program.invoke(builder, routine.descriptor, arguments[: 1 + phase.per_agent])
        with builder.if_then(status.is_error, likely=False):
            address = offset(builder, row, failure.word)
            earlier = builder.load(address)
            first = builder.select(cgutils.is_null(builder, earlier), status.code, earlier)
            builder.store(first, address)

    def run_lane(builder: Any, lane: Any, tables: Any, stride: Any) -> None:
        """Works on a copy, which LLVM keeps in registers, so that branches become selects."""

        def in_tile(word: int) -> Any:
            return offset(builder, lane, builder.mul(builder.sext(stride, LONG), LONG(word)))

        row = cgutils.alloca_once(builder, WORD, layout.words)
        for word in range(layout.words):
            builder.store(builder.load(in_tile(word)), offset(builder, row, word))
        run(builder, row, tables, WORD(0))
        for slot in (*written_slots(scope), failure):
            for word in range(slot.word, slot.word + slot.field.size):
                builder.store(builder.load(offset(builder, row, word)), in_tile(word))

    builder, *arguments = _define(module, phase.symbol)
    (run_lane if layout.lanes else run)(builder, *arguments)
    builder.ret_void()
    if layout.lanes and all_lanes:
        builder, first, tables, _ = _define(module, f"{phase.symbol}_lanes")
        with cgutils.for_range(builder, LONG(_LANES)) as loop:
            run_lane(builder, offset(builder, first, loop.index), tables, WORD(_LANES))
        builder.ret_void()


def target_machine(backend: str, recipe: Recipe) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    if backend == "cuda":
        return llvm.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(_OLDEST_GPU)
    named = re.search(r"-march=(x86-64\S*)|-m\w+=(native)", " ".join(recipe.flags))
    cpu, features = named[1] if named else "generic", ""
    if named and named[2]:
        cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_default_triple()
    return target.create_target_machine(cpu, features, opt=3, reloc="pic", codemodel="small")


def optimised(
    rules: type[Rules], layout: Layout, backend: str, machine: Any
) -> tuple[Any, list[str]]:
    """The rules as one module that needs no other, and the messages of their failures."""
    with global_compiler_lock:
        program = Program()
        exports = program.create_ir_module("exports")
        for phase in phases(rules):
            _export(program, exports, Scope(rules, layout, phase), backend == "cpu")
    module = llvm.parse_assembly(str(exports))
    exported = {function.name for function in module.functions if not function.is_declaration}
    for part in program.modules:
        module.link_in(part)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in exported:
            value.linkage = "internal"
            if value.is_function:
                value.add_function_attribute("alwaysinline")
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = options.slp_vectorization = backend == "cpu"
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    needed = [v.name for v in (*module.functions, *module.global_variables) if v.is_declaration]
    if foreign := [name for name in needed if not name.startswith("llvm.")]:
        raise BuildError(f"{rules.__qualname__} needs {foreign}, which kernels do not have")
    return module, program.messages


def _assemble(ptx: str, recipe: Recipe) -> bytes:
    """nvcc links PTX only once it is an object."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rules.ptx").write_text(ptx)
        command = recipe.command("-dc", f"-maxrregcount={_GPU_REGISTERS}", "rules.ptx")
        result = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
        if result.returncode:
            raise BuildError(f"nvcc could not assemble the rules:\n{result.stdout}{result.stderr}")
        return Path(folder, "rules.o").read_bytes()


def link_inputs(
    rules: type[Rules], layout: Layout, backend: str, recipe: Recipe
) -> dict[str, bytes]:
    machine = target_machine(backend, recipe)
    module, messages = optimised(rules, layout, backend, machine)
    if backend == "cuda":
        code = _assemble(machine.emit_assembly(module), recipe)
    else:
        code = machine.emit_object(module)
    table = f'extern "C" const char* const tw_failure_messages[] = {literal(messages)};\n'
    return {"rules.o": code, "failures.cpp": table.encode()}
