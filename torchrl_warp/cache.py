"""Builds shared libraries on first use, and keeps them in a per-user cache."""

import fcntl
import hashlib
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from torchrl_warp.toolchain import Recipe

LinkInputs = Callable[[], dict[str, bytes]]


class BuildError(RuntimeError):
    """A library could not be compiled or stored."""


def cache_dir() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "torchrl_warp"
    return Path(os.environ.get("TORCHRL_WARP_CACHE") or default).expanduser().absolute()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]


def _compiler_tag(compiler: str) -> str:
    binary = Path(compiler).resolve()
    status = binary.stat()
    return _digest(f"{binary} {status.st_size} {status.st_mtime_ns}".encode())


def _find(folder: Path, tag: str) -> Path | None:
    """A library's name ends in its own digest, so a damaged one is never loaded."""
    libraries = sorted(folder.glob(f"{tag}-*.so"))
    return next(
        (path for path in libraries if path.stem.endswith(_digest(path.read_bytes()))), None
    )


def _compile(source: str, recipe: Recipe, extra: LinkInputs | None, folder: Path, tag: str) -> Path:
    assert recipe.compiler is not None
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        inputs = {f"source{recipe.suffix}": source.encode(), **(extra() if extra else {})}
        for name, content in inputs.items():
            Path(scratch, name).write_bytes(content)
        command = [recipe.compiler, *recipe.flags, *inputs, "-o", "built.so", *recipe.libraries]
        result = subprocess.run(command, cwd=scratch, capture_output=True, errors="replace")
        if result.returncode:
            raise BuildError(f"{recipe.compiler} failed:\n{(result.stdout + result.stderr)[:6000]}")
        built = Path(scratch, "built.so")
        return built.replace(folder / f"{tag}-{_digest(built.read_bytes())}.so")


def build(source: str, recipe: Recipe, extra: LinkInputs | None = None) -> Path:
    """Returns the library for `source`, compiling it unless the cache has it.

    `extra` makes further inputs to link, by file name. It is called only to compile, so
    `source` must hold a digest of whatever they depend on.
    """
    root = cache_dir()
    folder = root / _digest(repr((source, recipe.flags, recipe.libraries, recipe.target)).encode())
    # A machine with no compiler takes the work of any.
    tag = _compiler_tag(recipe.compiler) if recipe.compiler else "*"
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if library := _find(folder, tag):
            return library
        if recipe.compiler is None:
            raise BuildError(recipe.missing)
        folder.mkdir(mode=0o700, exist_ok=True)
        # The system releases this lock when its holder dies.
        with open(folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return _find(folder, tag) or _compile(source, recipe, extra, folder, tag)
    except OSError as error:
        raise BuildError(
            f"cannot use the kernel cache {root}: {error}. Set TORCHRL_WARP_CACHE to another folder"
        ) from error
