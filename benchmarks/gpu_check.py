"""Builds, tests and benchmarks everything on a GPU, with no network and within a time limit."""

import argparse
import ast
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.markup import escape
from rich.table import Table

import torchrl_warp as tw
from benchmarks.harness.cases import Case
from benchmarks.harness.steps import ROOT, Step
from benchmarks.rollout import abbreviate
from torchrl_warp.kernels import toolchain

PYTHON = sys.executable
PYTEST = (PYTHON, "-m", "pytest", "-q", "--tb=short", "--disable-warnings")
CHECKS_SHARE = 0.65  # of the time; benchmarks come after them, and have the GPU to themselves

_THOUSAND_AGENTS = {"num_taggers": 999, "grid_length": 100, "use_full_observation": False}
_TEN_NEAREST = {"use_full_observation": False, "num_other_agents_observed": 10}
CASES = [
    Case("CartPole", 2**20),
    Case("CartPole", 4096, policy="mlp"),
    Case("CartPole", 65_536, policy="mlp"),
    Case("TagGridWorld", 2000, _THOUSAND_AGENTS),
    Case("TagGridWorld", 65_536, {"num_taggers": 4}),
    Case("TagGridWorld", 2000, {"num_taggers": 100}),
    Case("TagContinuous", 2000, {"num_taggers": 10, "num_runners": 100, **_TEN_NEAREST}),
    Case("CartPole", 4096, policy="torch"),
]

_BUILD = """
import sys, torchrl_warp as tw
env = tw.make(sys.argv[1], 2, device=sys.argv[2])
env.rollout(2, tw.MLPActor(env))
"""


def example_environments(root: Path = ROOT) -> Iterator[str]:
    """Each class under examples/ with a base named like `Env`, as FILE.py:CLASS."""
    for path in sorted(root.glob("examples/**/*.py")):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef) and any(
                ast.unparse(base).endswith("Env") for base in node.bases
            ):
                yield f"{path.relative_to(root)}:{node.name}"


def builds(device: str) -> list[Step]:
    return [Step(f"build {name}", [PYTHON, "-c", _BUILD, name, device]) for name in tw.registered()]


def sanitizer(tool: str) -> Step:
    places = (os.environ.get("PATH", ""), str(Path(toolchain.find_nvcc() or "").parent))
    program = shutil.which("compute-sanitizer", path=os.pathsep.join(places))
    command = [program or "compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
    command += ["--kernel-name", "kns=run_tiles", "--target-processes", "application-only"]
    command += [*PYTEST, "tests/runtime/test_cuda_device.py", "-k", "same_bits or bad_action"]
    # With torch's cache, an overrun would land in memory that is allocated.
    return Step(f"compute-sanitizer {tool}", command, {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})


def checks(device: str) -> list[Step]:
    """The longest come first."""
    gpu_less = (
        "--ignore=tests/kernels/test_cuda_build.py",
        "--ignore=tests/kernels/test_cuda_emulation.py",
    )
    checker = (PYTHON, "-m", "torchrl_warp", "check")
    return [
        Step("CUDA tests", [*PYTEST, "-n", "8", "-k", "cuda", *gpu_less], {"OMP_NUM_THREADS": "2"}),
        *map(sanitizer, ["racecheck", "memcheck", "synccheck"]),
        *(
            Step(f"check {name}", [*checker, name, "--devices", *sorted({"cpu", device})])
            for name in [*tw.registered(), *example_environments()]
        ),
    ]


def benchmark(case: Case, device: str, deadline: float) -> dict[str, Any]:
    command = [PYTHON, "-m", "benchmarks.rollout", "--device", device, "--env", case.env]
    command += ["--num-envs", str(case.num_envs), "--config", json.dumps(case.config)]
    command += ["--policy", case.policy, "--peers", "--routes", "kernel", "tw.Collector"]
    command += ["stock Collector"] if case.policy == "torch" else []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "benchmark.json")
        name = f"benchmark {case.env} x {case.num_envs:,}, {case.policy} policy"
        result = Step(name, [*command, "--json", str(path)]).run(deadline)
        return result | (json.loads(path.read_text()) if result["status"] == "passed" else {})


def run_all(device: str, seconds: float) -> Iterator[dict[str, Any]]:
    start = time.monotonic()
    with ThreadPoolExecutor(max((os.cpu_count() or 1) // 2, 1)) as pool:
        for steps in (builds(device), checks(device)):
            yield from pool.map(lambda step: step.run(start + CHECKS_SHARE * seconds), steps)
    for case in CASES:
        yield benchmark(case, device, start + seconds)


def prerequisites(device: str) -> dict[str, Any]:
    """Without these the tests would skip, and skipping is not passing."""
    needs = {"a GPU": torch.cuda.is_available(), "nvcc": toolchain.find_nvcc()}
    lacking = [name for name, present in needs.items() if not present and device != "cpu"]
    status, output = ("missing", f"needs {' and '.join(lacking)}") if lacking else ("passed", "")
    return {"name": "GPU and nvcc", "status": status, "seconds": 0, "output": output}


def summary(result: dict[str, Any]) -> str:
    def rate(row: dict[str, Any]) -> str:
        if "skipped" in row:
            return row["skipped"]
        share = row.get("bytes_per_s", 0) / result["machine"]["fill_bytes_per_s"]
        steps = f"{abbreviate(row['env_steps_per_s'])} steps/s"
        return f"{steps}, {share:.0%} of the fill rate" if share else steps

    if "results" in result:
        return "\n".join(f"{row['route']}: {rate(row)}" for row in result["results"])
    return result["output"].strip().rpartition("\n")[2][:200]


def tabulate(results: Sequence[dict[str, Any]]) -> Table:
    table = Table("step", "status", "seconds", "result")
    for result in results:
        cells = (result["name"], result["status"], f"{result['seconds']:.0f}", summary(result))
        table.add_row(*map(escape, cells))
    return table


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("--json", type=Path, default=Path("build/gpu_check.json"), metavar="FILE")
    parser.add_argument("--seconds", type=float, default=570, help="the time limit for it all")
    parser.add_argument("--device", default="cuda", help="'cpu' rehearses the script")
    arguments = parser.parse_args(argv)
    arguments.json.parent.mkdir(parents=True, exist_ok=True)

    results: list[dict[str, Any]] = []

    def record(result: dict[str, Any]) -> None:
        """Saves at once, so that an interrupted run loses nothing."""
        results.append(result)
        print(f"{result['name']}: {result['status']}", file=sys.stderr, flush=True)
        versions = {"python": sys.version, "torch": torch.__version__, "cuda": torch.version.cuda}
        arguments.json.write_text(json.dumps({**versions, "steps": results}, indent=1) + "\n")

    record(prerequisites(arguments.device))
    if results[0]["status"] == "passed":
        for result in run_all(arguments.device, arguments.seconds):
            record(result)
    Console(width=max(Console().width, 140)).print(tabulate(results))
    return int(any(result["status"] != "passed" for result in results))


if __name__ == "__main__":
    sys.exit(main())
