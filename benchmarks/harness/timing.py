"""Measures how long a call takes, and what the machine could do at best."""

import os
import platform
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from torchrl_warp.kernels.toolchain import host_cpu

_ROUNDS = 5


@dataclass(frozen=True)
class Job:
    """A call that takes `env_steps` steps."""

    call: Callable[[], Any]
    env_steps: int


def seconds_per_call(call: Callable[[], Any], device: torch.device, budget: float) -> float:
    """The median over about `budget` seconds, after warming up. Like a training loop, it holds
    each result until the next is ready."""
    held = None

    def timed(calls: int) -> float:
        nonlocal held
        start = time.perf_counter()
        for _ in range(calls):
            held = call()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return (time.perf_counter() - start) / calls

    timed(1)
    calls = max(int(budget / 20 / timed(1)), 1)
    samples: list[float] = []
    deadline = time.perf_counter() + budget
    while len(samples) < 3 or time.perf_counter() < deadline:
        samples.append(timed(calls))
    return statistics.median(samples)


def microseconds_per_step(
    jobs: Mapping[str, Job], rows: int, device: torch.device, budget: float
) -> dict[str, float]:
    """For one step of all the rows. The jobs take turns, so that a change in the machine's load
    falls on all."""

    def once(job: Job) -> float:
        return 1e6 * seconds_per_call(job.call, device, budget / _ROUNDS) * rows / job.env_steps

    rounds = [[once(job) for job in jobs.values()] for _ in range(_ROUNDS)]
    return dict(zip(jobs, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def fill_rate(device: torch.device, budget: float) -> float:
    """Bytes per second of `Tensor.fill_`, on a tensor too large for any cache."""
    block = torch.empty(2**26 if device.type == "cpu" else 2**28, device=device)
    return block.nbytes / seconds_per_call(lambda: block.fill_(1), device, budget)


def matmul_rate(device: torch.device, budget: float) -> float:
    """Float32 operations per second of a large `torch.mm`."""
    size = 1024 if device.type == "cpu" else 8192
    a, b, out = torch.rand(3, size, size, device=device)
    return 2 * size**3 / seconds_per_call(lambda: torch.mm(a, b, out=out), device, budget)


def describe_machine(device: torch.device, budget: float) -> dict[str, Any]:
    cpu = " ".join(host_cpu().split()[:2])
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else cpu,
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "python": platform.python_version(),
        "torch": torch.__version__,
        "fill_bytes_per_s": fill_rate(device, budget),
        "matmul_flops": matmul_rate(device, budget),
    }
