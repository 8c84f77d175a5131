"""The GPU script must never report as passed what did not pass."""

import json
import sys
import time

import pytest
import torch

from benchmarks import gpu_check, gpu_speed
from benchmarks.harness.steps import Step

SLEEPING_CHILD = "import subprocess; print('begun'); subprocess.run(['sleep', '600'])"
FAILING_THEN_KILLED = """
import os, pytest

@pytest.mark.parametrize("number", range(30))
def test_fails(number):
    raise ValueError(f"cause {number}: {'x' * 1000}")

def test_dies():
    os._exit(1)
"""


@pytest.mark.parametrize(
    ("command", "seconds", "status", "output"),
    [
        ([sys.executable, "-c", "print('fine')"], 60, "passed", "fine"),
        ([sys.executable, "-c", "raise SystemExit('broken')"], 60, "failed", "broken"),
        ([sys.executable, "-c", SLEEPING_CHILD], 1, "timed out", ""),
        ([sys.executable, "-c", "pass"], 0, "not run", "no time"),
        (["no-such-tool"], 60, "missing", "no-such-tool"),
    ],
)
def test_step_reports_how_it_ended(command, seconds, status, output):
    result = Step("step", command).run(time.monotonic() + seconds)
    assert result["status"] == status
    assert output in result["output"]


def test_no_gpu_is_a_failure(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert gpu_check.main(["--json", str(tmp_path / "report.json")]) == 1
    (step,) = json.loads((tmp_path / "report.json").read_text())["steps"]
    assert step["status"] == "missing"
    assert "needs a GPU" in capsys.readouterr().out


def test_a_test_run_that_is_stopped_keeps_every_traceback(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # the inner run is no worker
    (tests := tmp_path / "test_many.py").write_text(FAILING_THEN_KILLED)
    schedule = gpu_check.Schedule("cpu", quick=True, logs=tmp_path)
    step = schedule.pytest("many", [str(tests), "--rootdir", str(tmp_path)])
    monkeypatch.setattr(gpu_check.Schedule, "correctness", lambda self: [step])
    monkeypatch.setattr(gpu_check.Schedule, "speed", lambda self, **options: [])
    (result,) = gpu_check.run_all(schedule, 100)
    assert result["status"] == "failed"
    (log,) = result["logs"].values()
    assert all(f"ValueError: cause {number}:" in log for number in range(30))


@pytest.mark.parametrize("quick", [False, True])
def test_every_file_that_a_step_names_exists(quick, tmp_path):
    steps = gpu_check.Schedule("cuda", quick, tmp_path).correctness()
    files = {word for step in steps for word in step.command if word.endswith(".py")}
    assert "examples/ppo.py" in files
    assert ("examples/maze.py" in files) != quick
    assert "examples/support.py" not in files
    assert all((gpu_check.ROOT / file).is_file() for file in files)


def test_a_speed_is_shown_beside_its_target(capsys):
    name = "CartPole, 2^20 x 100"
    gpu_speed.main(["--device", "cpu", "--most-rows", "4", "--seconds", "0.001", "--trials", name])
    figures, line = capsys.readouterr().out.splitlines()
    assert json.loads(figures)["steps"] == 100
    assert "(MISSES 25.0 G steps/s)" in line
