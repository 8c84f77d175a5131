"""The GPU script must never report as passed what did not pass."""

import json
import sys
import time

import pytest
import torch

from benchmarks import gpu_check
from benchmarks.harness.steps import Step

SLEEPING_CHILD = "import subprocess; print('begun'); subprocess.run(['sleep', '600'])"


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


def test_examples_are_found_without_running_them(tmp_path):
    (tmp_path / "examples/maze").mkdir(parents=True)
    source = "class Maze(tw.Env): ...\nclass Critic(nn.Module): ...\nraise SystemExit"
    (tmp_path / "examples/maze/maze.py").write_text(source)
    assert list(gpu_check.example_environments(tmp_path)) == ["examples/maze/maze.py:Maze"]
