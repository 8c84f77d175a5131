"""The commands that prepare and examine a machine."""

from pathlib import Path

import pytest
from cuda_emulation import require_nvcc

import torchrl_warp as tw
from torchrl_warp.__main__ import main
from torchrl_warp.kernels import toolchain

MAZE = f"{Path(__file__).parents[2]}/examples/maze.py:Maze"


def findings(capsys):
    lines = capsys.readouterr().out.splitlines()
    return {line[8:19].strip(): (line[:8].strip(), line[19:]) for line in lines}


@pytest.mark.slow
def test_build_serves_another_cpu_that_has_no_compiler(tmp_path, monkeypatch):
    tw.make("Pendulum")  # the ops are loaded once a process; tests/test_install.py covers them
    monkeypatch.setenv("TORCHRL_WARP_CACHE", str(tmp_path))
    level = toolchain.runnable_levels()[0]
    options = ["--config", '{"episode_stats": true}', "--actor", "8,8", "--cpu", level]
    assert main(["build", "Pendulum", *options]) == 0

    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(toolchain, "host_cpu", lambda: "another CPU")
    env = tw.make("Pendulum", 5, device="cpu", seed=1, episode_stats=True, g=3)
    assert env.rollout(3, tw.MLPActor(env, (8, 8))).shape == (5, 3)
    with pytest.raises(tw.BuildError, match="torchrl_warp build"):
        tw.make("Pendulum", device="cpu")


def test_build_makes_a_users_cuda_kernel_without_a_gpu(capsys):
    require_nvcc()
    assert main(["build", MAZE, "--cuda", "8.6"]) == 0
    label, library = capsys.readouterr().out.splitlines()[-1].split(": ", 1)
    assert label.endswith("Maze for sm_86")
    assert b"sm_86" in Path(library).read_bytes()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["Pendulm"], "Pendulm"), (["Pendulum", "--config", '{"gg": 1}'], "gg")],
)
def test_build_names_a_bad_argument(arguments, cause, capsys):
    assert main(["build", *arguments]) == 2
    assert cause in capsys.readouterr().err


def test_doctor_on_a_working_machine(capsys, monkeypatch):
    assert main(["doctor"]) == 0
    found = findings(capsys)
    assert found["on cpu"][0] == found["cache"][0] == "ok"
    assert toolchain.find_cxx() in found["C++"][1]
    assert ("compiles Pendulum" in found["nvcc"][1]) == bool(toolchain.find_nvcc())

    monkeypatch.setenv("CXX", "no-such-compiler")
    assert main(["doctor"]) == 0  # the cache is filled now
    assert findings(capsys)["C++"][0] == "absent"


def test_doctor_says_what_to_fix(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHRL_WARP_CACHE", str(tmp_path))
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CXX", raising=False)
    assert main(["doctor"]) == 1
    status, advice = findings(capsys)["on cpu"]
    assert status == "FAILED"
    assert "install g++ or clang" in advice

    tmp_path.chmod(0o777)
    assert main(["doctor"]) == 1
    assert "chmod go-w" in findings(capsys)["cache"][1]


def test_doctor_fails_an_nvcc_that_only_tells_its_version(capsys, monkeypatch, tmp_path):
    nvcc = tmp_path / "nvcc"
    nvcc.write_text('#!/bin/sh\n[ "$1" = --version ] && echo 13.0 || { echo bad PTX; exit 1; }')
    nvcc.chmod(0o700)
    monkeypatch.setattr(toolchain, "find_nvcc", lambda: str(nvcc))
    assert main(["doctor"]) == 1
    printed = capsys.readouterr().out
    assert "FAILED  nvcc" in printed
    assert "bad PTX" in printed
