"""A digest of everything that compiled rules depend on, made without compiling them."""

import dataclasses
import dis
import functools
import hashlib
import importlib.metadata
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from torchrl_warp.kernels.layout import Layout
from torchrl_warp.python_rules.rules import RULES, Rules

_PACKAGE = Path(__file__).parent.parent
_LIBRARIES = ("numpy", "random", "tensordict", "torch", "torchrl", "torchrl_warp")
_MISSING = object()


def is_namespace(value: Any) -> bool:
    """Whether compiled code may read the attributes of `value`, as constants."""
    named_tuple = isinstance(value, tuple) and hasattr(value, "_fields")
    plain = isinstance(value, ModuleType | type | SimpleNamespace)
    return plain or named_tuple or dataclasses.is_dataclass(value)


def unwrapped(value: Any) -> Any:
    """The plain function behind a static method or one that Numba has already wrapped."""
    if isinstance(value, staticmethod):
        value = value.__func__
    return value.py_func if hasattr(type(value), "inspect_llvm") else value


def attribute(namespace: Any, name: str, default: Any = None) -> Any:
    # A module's own `__getattr__` may import or warn.
    if isinstance(namespace, ModuleType):
        return vars(namespace).get(name, default)
    return getattr(namespace, name, default)


def is_ours(function: FunctionType) -> bool:
    """Whether `function` is part of the compiler's library, and not of anybody's rules."""
    return (function.__module__ or "").startswith(
        ("torchrl_warp.core.math", "torchrl_warp.python_rules.", "torchrl_warp.core.threefry")
    )


def is_foreign(function: FunctionType) -> bool:
    """Whether `function` belongs to a library whose code is neither compiled nor followed."""
    return (function.__module__ or "").split(".")[0] in _LIBRARIES and not is_ours(function)


@functools.cache
def _compiler() -> str:
    files = [
        *_PACKAGE.glob("python_rules/**/*.py"),
        _PACKAGE / "core/math.py",
        _PACKAGE / "core/threefry.py",
    ]
    sources = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(files))).hexdigest()
    versions = [importlib.metadata.version(name) for name in ("numba", "llvmlite")]
    return f"{sys.implementation.cache_tag} {versions} {sources}"


class Fingerprint:
    """Follows globals, closures, defaults, and every attribute name that the code mentions."""

    def __init__(self, rules: type[Rules], layout: Layout) -> None:
        self.globals: set[str] = set()
        self._attributes, known = set(RULES), 0
        # A namespace may be met before the function that reads from it.
        while known != len(self._attributes):
            known, self._seen = len(self._attributes), dict[int, tuple[int, Any]]()
            parts = list(self._describe(rules))
        shape = layout.slots, layout.tables, layout.declaration.constants, layout.lanes
        self.digest = hashlib.sha256(repr((_compiler(), shape, parts)).encode()).hexdigest()

    def _describe(self, value: Any) -> Iterator[object]:
        value = unwrapped(value)
        yield type(value).__name__
        if value is None or isinstance(value, int | float | str | np.generic | slice | range):
            yield repr(value.item() if isinstance(value, np.generic) else value)
        elif isinstance(value, np.ndarray):
            yield value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        elif isinstance(value, tuple | list):
            yield len(value), getattr(value, "_fields", None)
            for item in value:
                yield from self._describe(item)
            if is_namespace(value):
                yield from self._namespace(value)
        elif isinstance(value, frozenset):
            yield sorted(map(repr, value))
        elif isinstance(value, property):
            yield from self._describe(value.fget)
        elif value is np:  # its attributes come and go with imports
            yield "numpy"
        elif id(value) in self._seen:
            yield self._seen[id(value)][0]
        else:
            self._seen[id(value)] = len(self._seen), value  # kept, so that its id stays taken
            if isinstance(value, FunctionType) and not (is_ours(value) or is_foreign(value)):
                yield from self._function(value)
            elif is_namespace(value):
                yield from self._namespace(value)
            if inspect.isroutine(value) or isinstance(value, type | np.ufunc):
                # The compiler knows library functions and exceptions by identity.
                module = getattr(value, "__module__", None) or ""
                yield module in ("builtins", "math", "numpy") and module
                yield getattr(value, "__name__", None)

    def _namespace(self, namespace: Any) -> Iterator[object]:
        for name in sorted(self._attributes):
            if (member := attribute(namespace, name, _MISSING)) is not _MISSING:
                yield name
                yield from self._describe(member)

    def _function(self, function: FunctionType) -> Iterator[object]:
        code = function.__code__
        # Failures name their file and line. Where the file lies does not matter.
        yield Path(code.co_filename).name, code.co_qualname, list(code.co_lines())
        yield code.co_code, code.co_names, code.co_varnames, code.co_argcount, code.co_flags
        yield code.co_kwonlyargcount, code.co_posonlyargcount
        used = [item for item in code.co_consts if not isinstance(item, CodeType)]
        used += [function.__defaults__, sorted((function.__kwdefaults__ or {}).items())]
        used += [cell.cell_contents for cell in function.__closure__ or ()]
        for instruction in dis.get_instructions(code):
            if instruction.opname == "LOAD_GLOBAL":
                self.globals.add(instruction.argval)
                used.append(function.__globals__.get(instruction.argval, _MISSING))
            elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                self._attributes.add(instruction.argval)
        yield from self._describe(used)
