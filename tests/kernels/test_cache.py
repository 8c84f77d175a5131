"""Every way a build can go wrong ends in a clear error or a full recovery."""

import contextlib
import ctypes
import dataclasses
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from torchrl_warp import BuildError
from torchrl_warp.kernels import cache, toolchain

SOURCE = 'extern "C" __attribute__((visibility("default"))) int answer() { return 42; }\n'
NOBODY = 65534
FORK = multiprocessing.get_context("fork")  # spawned processes would each import torch


def build(source=SOURCE):
    return cache.build(source, toolchain.cpu_recipe())


def answer(library):
    return ctypes.CDLL(library).answer()


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    root = tmp_path / "a cache; it's $HOME"
    monkeypatch.setenv("TORCHRL_WARP_CACHE", str(root))
    return root


@pytest.fixture
def wrap_compiler(tmp_path, monkeypatch):
    """Makes CXX a script that runs some shell code before each compilation."""
    script, real = tmp_path / "my compiler", toolchain.find_cxx()

    def wrap(code):
        script.write_text(f'#!/bin/sh\n[ "$1" = --version ] || {{ {code}; }}\nexec {real} "$@"\n')
        script.chmod(0o700)
        monkeypatch.setenv("CXX", str(script))

    return wrap


@pytest.fixture
def remove_compiler(monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    return lambda: monkeypatch.setenv("PATH", "")


@pytest.fixture
def unprivileged_root(monkeypatch):
    """A cache that file modes apply to, as they do not to the superuser's."""
    with contextlib.ExitStack() as stack:
        if os.geteuid() == 0:
            os.seteuid(NOBODY)
            stack.callback(os.seteuid, 0)
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        monkeypatch.setenv("TORCHRL_WARP_CACHE", str(root))
        yield root


def test_eight_processes_compile_once(wrap_compiler, tmp_path):
    wrap_compiler(f"echo >> {tmp_path}/calls; sleep 0.5")
    with ProcessPoolExecutor(8, FORK) as pool:
        (library,) = set(pool.map(build, [SOURCE] * 8))
    assert answer(library) == 42
    assert (tmp_path / "calls").read_text() == "\n"


def test_killed_build_blocks_nobody_and_its_litter_goes(wrap_compiler, root):
    wrap_compiler('echo half > built.so; mktemp; kill -KILL "$PPID"; exit')
    builder = FORK.Process(target=build)
    builder.start()
    builder.join()
    assert builder.exitcode == -signal.SIGKILL
    assert list(root.rglob("built.so"))
    assert list(root.rglob("tmp.*"))

    wrap_compiler("true")
    library = build()
    assert answer(library) == 42
    assert {path.name for path in library.parent.iterdir()} == {library.name, "lock"}


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: b"", lambda data: data[:-1] + b"!"],
    ids=["truncated", "empty", "altered"],
)
def test_damaged_library_is_built_again(damage, monkeypatch):
    library = build()
    library.write_bytes(damage(library.read_bytes()))
    with monkeypatch.context() as bare:
        bare.setenv("CXX", "no-such-compiler")
        with pytest.raises(BuildError, match="CXX names 'no-such-compiler'"):
            build()
    assert answer(build()) == 42


def test_compile_error_is_shown_and_not_cached(root):
    with pytest.raises(BuildError, match=r"(?s)rules\.h:7.*undeclared_name"):
        build('#line 7 "rules.h"\nint x = undeclared_name;')
    assert [path.name for path in root.glob("*/*")] == ["lock"]


def test_read_only_cache_serves_what_it_has(unprivileged_root):
    library = build()
    for folder in (library.parent, unprivileged_root):
        folder.chmod(0o500)
    (library.parent / "lock").chmod(0o400)
    assert build() == library
    another_compiler = dataclasses.replace(toolchain.cpu_recipe(), compiler_arguments=("-g",))
    assert cache.build(SOURCE, another_compiler) == library
    with pytest.raises(BuildError, match=r"Permission denied.*TORCHRL_WARP_CACHE"):
        build(SOURCE + "int other;")


def test_cache_that_is_a_file(root):
    root.write_text("precious")
    with pytest.raises(BuildError, match="TORCHRL_WARP_CACHE"):
        build()
    assert root.read_text() == "precious"


ON_A_SMALL_DISK = """
import ctypes, os, subprocess, sys
from torchrl_warp import BuildError
from torchrl_warp.kernels import cache
from torchrl_warp.kernels import toolchain

def attempt(*mount):
    subprocess.run(["mount", *mount, cache.cache_dir()], check=True)
    try:
        print(ctypes.CDLL(cache.build(sys.argv[1], toolchain.cpu_recipe())).answer())
    except BuildError as error:
        print(error)

attempt("-t", "tmpfs", "-o", "mode=700,size=12k", "none")  # holds the source, but not the library
attempt("-o", "remount,ro,size=1m")
attempt("-o", "remount,rw")
attempt("-o", "remount,ro")
attempt("-o", "remount,noexec")
"""


def test_full_read_only_and_noexec_file_systems(root):
    private_mounts = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private_mounts, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    root.mkdir()
    command = [*private_mounts, sys.executable, "-c", ON_A_SMALL_DISK, SOURCE]
    output = subprocess.check_output(command, text=True)
    full, read_only, roomy, filled, noexec = output.splitlines()
    assert f"{root}: [Errno 28] No space left" in full
    assert "Read-only file system" in read_only
    assert roomy == filled == "42"
    assert "noexec" in noexec


def test_filled_cache_needs_no_compiler(remove_compiler):
    library = build()
    remove_compiler()
    assert build() == library
    with pytest.raises(BuildError, match=r"install g\+\+ or clang.*torchrl_warp build"):
        build(SOURCE + "int other;")


def test_compiler_that_does_not_run(monkeypatch):
    monkeypatch.setenv("CXX", "false")
    with pytest.raises(BuildError, match="false does not run"):
        build()


def test_cxx_may_have_arguments(monkeypatch):
    source, real = SOURCE.replace("42", "NUMBER"), toolchain.find_cxx()
    for number in (1, 2):
        monkeypatch.setenv("CXX", f"env {real} -DNUMBER={number}")
        assert answer(build(source)) == number


def test_different_cpus_share_only_what_both_can_run(monkeypatch, remove_compiler):
    ours = build()
    monkeypatch.setattr(toolchain, "host_cpu", lambda: "another CPU")
    assert build() != ours

    *better, baseline = toolchain.CPU_LEVELS
    monkeypatch.setattr(toolchain, "host_cpu", lambda: "an old CPU")
    monkeypatch.setattr("llvmlite.binding.get_host_cpu_features", dict)
    for level in better:
        cache.build(SOURCE, toolchain.cpu_recipe(level))
    with monkeypatch.context() as bare:
        bare.setenv("CXX", "no-such-compiler")
        with pytest.raises(BuildError):
            build()
    portable = cache.build(SOURCE, toolchain.cpu_recipe(baseline))
    remove_compiler()
    assert build() == portable


def test_key_ignores_where_things_are_installed(monkeypatch, tmp_path):
    library = cache.build(f'#line 1 "/here/rules.h"\n{SOURCE}', toolchain.ops_recipe())
    monkeypatch.setattr("torch.__file__", str(tmp_path / "torch/__init__.py"))
    assert cache.build(f'#line 1 "/there/rules.h"\n{SOURCE}', toolchain.ops_recipe()) == library


def test_new_cache_is_private_under_any_umask(root):
    umask = os.umask(0)
    try:
        library = build()
    finally:
        os.umask(umask)
    assert {path.stat().st_mode & 0o777 for path in (root, library.parent, library)} == {0o700}


@pytest.mark.parametrize("depth", [0, 1, 2], ids=["library", "entry", "root"])
@pytest.mark.parametrize("fault", ["group", "world", "owner"])
def test_cache_that_others_control_is_refused(depth, fault, remove_compiler):
    library = build()
    path = [library, *library.parents][depth]
    if fault != "owner":
        path.chmod(0o770 if fault == "group" else 0o707)
    elif os.geteuid() == 0:
        os.chown(path, NOBODY, NOBODY)
    else:
        pytest.skip("only the superuser can give files away")
    message = "belongs to user" if fault == "owner" else "other users can write"
    with pytest.raises(BuildError, match=message):
        build()
    remove_compiler()
    with pytest.raises(BuildError, match=message):
        build()
