"""Say what was found on this machine, and how to fix what was not. Exits with 1 on a problem."""

import argparse
import importlib.metadata
import platform
import re
import textwrap
from collections.abc import Callable

import torch

from torchrl_warp import registry
from torchrl_warp.kernels import cache, codegen, toolchain
from torchrl_warp.kernels.toolchain import Recipe


class _AbsentError(Exception):
    """Something is missing. The trials decide whether this machine can do without it."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def _packages() -> str:
    versions = (f"{name} {importlib.metadata.version(name)}" for name in ("torchrl", "tensordict"))
    return f"Python {platform.python_version()}, torch {torch.__version__}, {', '.join(versions)}"


def _cpu() -> str:
    levels = ", ".join(toolchain.runnable_levels())
    name = " ".join(toolchain.host_cpu().split()[:2])
    return f"{name}, {torch.get_num_threads()} threads; runs builds for {levels}"


def _cache() -> str:
    root = cache.open_root()
    sizes = [library.stat().st_size for library in root.glob("*/*.so")]
    return f"{root} holds {len(sizes)} libraries, {sum(sizes) / 1e6:.1f} MB"


def _compiler(recipe: Recipe) -> str:
    if recipe.compiler is None:
        raise _AbsentError(f"{recipe.missing}. Until then, only cached kernels run")
    version = re.search(r".*\d+\.\d+.*", recipe.compiler_version())
    return f"{recipe.compiler}: {version[0] if version else 'unknown version'}"


def _nvcc() -> str:
    """Its parts come in several packages, and a mismatch shows only when they compile."""
    has_gpu = torch.cuda.is_available()
    recipe = toolchain.kernel_recipe(torch.device("cuda")) if has_gpu else toolchain.cuda_recipe(90)
    found = _compiler(recipe)
    if toolchain.find_cxx() is None:
        raise _AbsentError(f"{found}, which cannot work without a C++ compiler")
    engine = registry.make("Pendulum", device="cpu").engine
    source = codegen.kernel_source(engine.layout, engine.rules, "cuda", codegen.ActorCode())
    try:
        cache.try_compiling(source, recipe)
    except toolchain.BuildError as error:
        advice = "install the `cuda` extra, which matches all of nvcc's packages to torch's"
        raise toolchain.BuildError(f"{found} cannot compile a kernel: {advice}\n{error}") from error
    return f"{found}; compiles Pendulum"


def _gpus() -> str:
    if torch.version.cuda is None:
        raise _AbsentError("this torch has no CUDA: to use a GPU, install a CUDA build")
    if not torch.cuda.is_available():
        raise _AbsentError("torch sees none: check nvidia-smi and CUDA_VISIBLE_DEVICES")
    devices = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    names = ", ".join(f"{gpu.name} ({gpu.major}.{gpu.minor})" for gpu in devices)
    return f"{names}; torch uses CUDA {torch.version.cuda}"


def _trial(device: str) -> Callable[[], str]:
    def roll_out() -> str:
        registry.make("Pendulum", device=device).rollout(10)
        return "Pendulum loads and steps"

    return roll_out


def run(arguments: argparse.Namespace) -> int:
    checks = {
        "packages": _packages,
        "CPU": _cpu,
        "GPU": _gpus,
        "C++": lambda: _compiler(toolchain.cpu_recipe()),
        "nvcc": _nvcc,
        "cache": _cache,
        "on cpu": _trial("cpu"),
        **{f"on cuda:{i}": _trial(f"cuda:{i}") for i in range(torch.cuda.device_count())},
    }
    statuses = []
    for name, check in checks.items():
        try:
            status, finding = "ok", check()
        except _AbsentError as absence:
            status, finding = "absent", str(absence)
        except (OSError, RuntimeError) as error:
            status, finding = "FAILED", str(error)
        statuses.append(status)
        print(f"{status:8}{name:11}{textwrap.indent(finding, ' ' * 19).lstrip()}", flush=True)
    return int("FAILED" in statuses)
