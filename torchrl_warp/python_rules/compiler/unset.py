"""Makes a local that is read before it is set fail as in Python. Numba would read it as zero."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from numba.core import ir, types

from torchrl_warp.python_rules.compiler.values import NOTHING, Plan


class Guard(NamedTuple):
    """A statement that fails unless `flag` says that the local `name` has been set."""

    name: str
    flag: ir.Var
    loc: ir.Loc

    def plan(self, _: types.Type) -> Plan:
        def emit(code: Any, is_set: Any) -> Any:
            message = f"{self.name!r} is used before it is set"
            code.fail_if(code.builder.not_(is_set), UnboundLocalError, message)
            return NOTHING.emit(code)

        return Plan(types.none, emit)


def add_guards(blocks: dict[int, ir.Block]) -> None:
    """Guards only the reads that some path reaches without an assignment."""
    entry, reads = blocks[min(blocks)], _doubtful_reads(blocks)
    doubtful = sorted({variable.name for found in reads.values() for variable in found.values()})
    flags = {name: entry.scope.redefine("$is_set", entry.loc) for name in doubtful}

    def guarded(statement: Any) -> Iterator[Any]:
        loc = statement.loc
        for name, variable in reads.get(id(statement), {}).items():
            yield Guard(variable.unversioned_name, flags[name], loc)
        yield statement
        if isinstance(statement, ir.Assign) and statement.target.name in flags:
            yield ir.Assign(ir.Const(True, loc), flags[statement.target.name], loc)

    for block in blocks.values():
        block.body = [new for old in block.body for new in guarded(old)]
    entry.body[:0] = [ir.Assign(ir.Const(False, entry.loc), f, entry.loc) for f in flags.values()]


def _doubtful_reads(blocks: dict[int, ir.Block]) -> dict[int, dict[str, ir.Var]]:
    """The locals that may be unset where they are read, by the id of the statement."""
    reads: dict[int, dict[str, ir.Var]] = {}
    set_on_entry: dict[int, set[str]] = {min(blocks): set()}
    pending = [min(blocks)]
    while pending:
        label = pending.pop()
        assigned = set(set_on_entry[label])
        for statement in blocks[label].body:
            for variable in _read_by(statement):
                if not variable.is_temp and variable.name not in assigned:
                    reads.setdefault(id(statement), {})[variable.name] = variable
            if isinstance(statement, ir.Assign):
                assigned.add(statement.target.name)
        for target in blocks[label].terminator.get_targets():
            surely = set_on_entry.get(target, assigned) & assigned
            if surely != set_on_entry.get(target):
                set_on_entry[target] = surely
                pending.append(target)
    return reads


def _read_by(statement: Any) -> list[ir.Var]:
    source = statement.value if isinstance(statement, ir.Assign) else statement
    if isinstance(source, ir.Var):
        return [source]
    return source.list_vars() if isinstance(source, ir.Inst) else []
