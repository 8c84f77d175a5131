"""Compilers are found where users put them, and all of them give the same bits."""

import platform
import shutil
import subprocess

import pytest
from contract.support import NONSTOP, assert_same

import torchrl_warp as tw
from torchrl_warp.kernels import cache, codegen, toolchain
from torchrl_warp.policies import kernel as actor_kernel
from torchrl_warp.runtime import ops


def program(path):
    path.parent.mkdir(parents=True)
    path.touch(0o700)
    return str(path)


def require(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def test_nvcc_of_the_cuda_extra_comes_before_the_systems(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", [str(tmp_path)])
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "my toolkit"))
    assert toolchain.find_nvcc() is None
    system = program(tmp_path / "my toolkit/bin/nvcc")
    assert toolchain.find_nvcc() == system

    packaged = program(tmp_path / "nvidia/cu13/bin/nvcc")
    (record := tmp_path / "nvidia_cuda_nvcc-13.0.88.dist-info").mkdir()
    (record / "RECORD").write_text("nvidia/cu13/bin/nvcc,,\n")
    assert toolchain.find_nvcc() == packaged
    assert f"-L{tmp_path}/nvidia/cu13/lib" in toolchain.cuda_recipe(90).command()


def test_relative_cxx_survives_the_change_of_folder(tmp_path, monkeypatch):
    compiler = program(tmp_path / "my tools/c++")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CXX", "my tools/c++")
    assert toolchain.find_cxx() == compiler


def rollouts(name):
    env = tw.make(name, 70, device="cpu", seed=0, episode_length=9)
    actor = tw.MLPActor(env)
    for index, weight in enumerate(actor.parameters()):
        weight.data.view(-1)[:] = (weight.new_tensor(range(weight.numel())) * 37 + index).sin() / 4
    return [env.rollout(20, policy, **NONSTOP).detach() for policy in (None, actor)]


EVERY_NAME = [
    pytest.param(name, marks=[] if name == "Pendulum" else [pytest.mark.slow])
    for name in tw.envs.__all__
]


@pytest.mark.parametrize("name", EVERY_NAME)
def test_clang_and_gcc_give_the_same_bits(name, monkeypatch):
    expected = rollouts(name)
    is_clang = "clang" in toolchain.cpu_recipe().compiler_version()
    monkeypatch.setenv("CXX", require("g++" if is_clang else "clang++"))
    for batch, other in zip(rollouts(name), expected, strict=True):
        assert_same(batch, other)


@pytest.mark.parametrize("name", EVERY_NAME)
def test_every_cpu_level_gives_the_same_bits(name, monkeypatch):
    expected = rollouts(name)
    for level in toolchain.runnable_levels():
        monkeypatch.setattr(toolchain, "kernel_recipe", lambda _, x=level: toolchain.cpu_recipe(x))
        for batch, other in zip(rollouts(name), expected, strict=True):
            assert_same(batch, other)


@pytest.mark.slow
def test_clang_builds_the_ops(monkeypatch):
    monkeypatch.setenv("CXX", require("clang++"))
    assert b"clang version" in cache.build(ops.ops_source(), toolchain.ops_recipe()).read_bytes()


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() == "aarch64", reason="every other test shows it")
@pytest.mark.parametrize("name", tw.envs.__all__)
def test_kernels_compile_for_aarch64(name, monkeypatch):
    compiler, env = require("aarch64-linux-gnu-g++"), tw.make(name, device="cpu")
    layout, actor = actor_kernel.generate(tw.MLPActor(env).architecture, env.engine.layout)
    monkeypatch.setenv("CXX", compiler)
    source = codegen.kernel_source(layout, env.engine.rules, "cpu", actor)
    library = cache.build(source, toolchain.cpu_recipe("armv8-a"))
    assert "AArch64" in subprocess.check_output(["readelf", "-h", library], text=True)
