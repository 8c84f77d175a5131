"""Builds shared libraries on first use, and keeps them in a per-user cache.

A library is `<key>/<compiler>-<digest>.so`. The key covers the source, the flags and the machine.
The digest is the file's own, so a damaged one is never loaded.
"""

import errno
import fcntl
import hashlib
import os
import re
import shlex
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

from torchrl_warp.kernels.toolchain import BuildError, Recipe

_LINE_MARK = re.compile(r'^#line \d+ ".*"$', re.MULTILINE)
_ANY_COMPILER = "*"
_SCRATCH = "scratch-"


def cache_dir() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "torchrl_warp"
    return Path(os.environ.get("TORCHRL_WARP_CACHE") or default).expanduser().absolute()


def build(source: str, recipe: Recipe) -> Path:
    """Returns the library for `source`, compiling it unless the cache has it."""
    root = cache_dir()
    try:
        open_root()
        if recipe.compiler is not None:
            return _find_or_compile(root / _key(source, recipe), source, recipe)
        if library := _find_substitute(root, source, recipe):
            return library
        raise BuildError(
            f"{recipe.missing}. Or fill the cache {root} where there is one, "
            "with `python -m torchrl_warp build`"
        )
    except OSError as error:
        if library := _find_substitute(root, source, recipe):
            return library
        raise _unusable(str(error)) from error


def try_compiling(source: str, recipe: Recipe) -> None:
    """Raises unless the compiler works now, whatever the cache holds."""
    with tempfile.TemporaryDirectory() as scratch:
        _compile(source, recipe, Path(scratch))


def can_build(recipe: Recipe) -> bool:
    return recipe.compiler is not None and os.access(cache_dir(), os.W_OK)


def _unusable(reason: str) -> BuildError:
    return BuildError(
        f"cannot use the kernel cache {cache_dir()}: {reason}. "
        "TORCHRL_WARP_CACHE can name another folder"
    )


def open_root() -> Path:
    """Makes the cache if there is none, and refuses one that code must not be loaded from."""
    root = cache_dir()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    _require_private(root)
    if os.statvfs(root).f_flag & os.ST_NOEXEC:
        raise _unusable("its file system is mounted noexec")
    return root


def _require_private(path: Path) -> None:
    """Whoever can write to the cache can run code as its user."""
    status = path.stat()
    if status.st_uid != os.geteuid():
        raise _unusable(f"it holds code to load, and {path} belongs to user {status.st_uid}")
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        remedy = shlex.join(["chmod", "go-w", str(path)])
        raise _unusable(f"it holds code to load, and other users can write to it (try `{remedy}`)")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]


def _key(source: str, recipe: Recipe) -> str:
    # Line marks only word the compiler's errors, and would tie the key to where a header lies.
    code = _LINE_MARK.sub("", source)
    return _digest(repr((code, recipe.flags, recipe.libraries, recipe.target)).encode())


def _find(folder: Path, tag: str) -> Path | None:
    if not os.path.isdir(folder):
        return None
    _require_private(folder)
    for library in sorted(folder.glob(f"{tag}-*.so")):
        _require_private(library)
        if library.stem.endswith(_digest(library.read_bytes())):
            return library
    return None


def _find_substitute(root: Path, source: str, recipe: Recipe) -> Path | None:
    """A machine that cannot build takes the work of any compiler, for any CPU that it can run."""
    folders = (root / _key(source, each) for each in (recipe, *recipe.substitutes))
    return next(filter(None, (_find(folder, _ANY_COMPILER) for folder in folders)), None)


def _find_or_compile(folder: Path, source: str, recipe: Recipe) -> Path:
    tag = _digest(repr((recipe.compiler_arguments, recipe.compiler_version())).encode())
    if library := _find(folder, tag):
        return library
    folder.mkdir(mode=0o700, exist_ok=True)
    # The system releases this lock when its holder dies.
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if library := _find(folder, tag):
            return library
        for killed in folder.glob(f"{_SCRATCH}*"):
            shutil.rmtree(killed, ignore_errors=True)  # its compiler may still be writing
        with tempfile.TemporaryDirectory(None, _SCRATCH, folder, True) as scratch:
            built = _compile(source, recipe, Path(scratch))
            built.chmod(0o700)
            return built.replace(folder / f"{tag}-{_digest(built.read_bytes())}.so")


def _compile(source: str, recipe: Recipe, scratch: Path) -> Path:
    name = f"source{recipe.suffix}"
    (scratch / name).write_bytes(source.encode())
    result = subprocess.run(
        recipe.command(name, "-o", "built.so"),
        cwd=scratch,
        env={**os.environ, "TMPDIR": ".", "LC_ALL": "C"},  # so a killed build litters only here
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    if result.returncode == 0:
        return scratch / "built.so"
    for code in (errno.ENOSPC, errno.EDQUOT):
        if os.strerror(code) in result.stdout:
            raise OSError(code, os.strerror(code))
    raise BuildError(
        f"{recipe.compiler} failed with status {result.returncode}:\n{result.stdout[:6000]}"
    )
