"""A pytest plugin that saves each failure at once, so that a run which is stopped loses none."""

import os
from pathlib import Path
from typing import Any

FILE_VARIABLE = "FAILURE_LOG"


def pytest_runtest_logreport(report: Any) -> None:
    # Workers pass their reports on to the process that started them.
    if report.failed and "PYTEST_XDIST_WORKER" not in os.environ:
        with Path(os.environ[FILE_VARIABLE]).open("a") as log:
            log.write(f"FAILED {report.nodeid}\n{report.longreprtext}\n\n")


pytest_collectreport = pytest_runtest_logreport
