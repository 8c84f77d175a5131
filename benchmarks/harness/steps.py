"""Runs commands against a deadline, and records how each ended."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Step:
    name: str
    command: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)

    def run(self, deadline: float) -> dict[str, Any]:
        """`deadline` is on the clock of `time.monotonic`."""
        start = time.monotonic()
        if shutil.which(self.command[0]) is None:
            status, output = "missing", f"{self.command[0]} was not found"
        elif start >= deadline:
            status, output = "not run", "no time was left"
        else:
            status, output = self._execute(deadline - start)
        seconds = round(time.monotonic() - start, 1)
        result = {"name": self.name, "status": status, "seconds": seconds}
        return result | {"command": list(self.command), "output": output[-20_000:]}

    def _execute(self, seconds: float) -> tuple[str, str]:
        with subprocess.Popen(
            self.command,
            cwd=ROOT,
            env={**os.environ, "PYTHONUNBUFFERED": "1", **self.variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,  # so that its workers and compilers can be stopped with it
        ) as process:
            try:
                output = process.communicate(timeout=seconds)[0]
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                return "timed out", process.communicate()[0]
        return "failed" if process.returncode else "passed", output
