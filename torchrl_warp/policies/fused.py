"""Builds and calls the kernels of csrc/learn, which run an MLP forwards and backwards."""

import ctypes
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from torchrl_warp.kernels import cache, toolchain
from torchrl_warp.kernels.codegen import CSRC, Source, inline_includes, literal
from torchrl_warp.policies import heads

MAX_LAYERS = 8
MAX_CHUNKS = 256

_PER_TENSOR = "parameters", "exp_avg", "exp_avg_sq"
_TENSORS = (
    *("gradient", "scratch", "inputs", "outputs", "output_gradients", "input_gradients", "order"),
    *("actions", "masks", "noise", "log_probs", "targets", "weights", "totals"),
)
_NUMBERS = "learning_rate", "max_grad_norm", "clip_epsilon", "coefficient"


class Job(ctypes.Structure):
    """One network and its samples, as in csrc/learn/job.h. It keeps its tensors alive."""

    _fields_ = (
        *((name, ctypes.c_void_p * (2 * MAX_LAYERS)) for name in _PER_TENSOR),
        *((name, ctypes.c_void_p) for name in _TENSORS),
        *((name, ctypes.c_float) for name in _NUMBERS),
    )

    def __init__(self, **values: Any) -> None:
        self.values = values
        for name, value in values.items():
            if name in _PER_TENSOR:
                getattr(self, name)[: len(value)] = [tensor.data_ptr() for tensor in value]
            elif value is not None:
                setattr(self, name, value if name in _NUMBERS else value.data_ptr())


@dataclass(frozen=True)
class Shape:
    """What a kernel is built for. `loss` is a C++ type of csrc/learn/losses.h."""

    widths: tuple[int, ...]
    is_tanh: bool
    loss: str = "GivenLoss"
    log_volume: float = 0.0  # of continuous actions' bounds, over that of [-1, 1] for each

    @functools.cached_property
    def parameter_shapes(self) -> list[tuple[int, ...]]:
        return [each for i, o in itertools.pairwise(self.widths) for each in ((o, i), (o,))]

    def source(self, backend: str) -> str:
        least, most = map(literal, heads.LOG_SCALE_RANGE)
        text = f"""
#include "learn/device.h"
#include "{backend}/pack.h"
namespace tw {{
constexpr int kLayers = {len(self.widths) - 1}, kWidths[] = {literal(self.widths)};
constexpr int kMaxLayers = {MAX_LAYERS}, kMaxChunks = {MAX_CHUNKS};
constexpr bool kTanh = {literal(self.is_tanh)};
constexpr float kMaskedLogit = {literal(heads.MASKED_LOGIT)};
constexpr float kLeastLogScale = {least}, kMostLogScale = {most};
constexpr float kLogVolume = {literal(self.log_volume)};
}}
#include "learn/losses.h"
namespace tw {{
static_assert(sizeof(Job) == {ctypes.sizeof(Job)});
using Loss = {self.loss};
}}
#include "learn/passes.h"
"""
        return inline_includes([Source(text, CSRC / "network")])


class Kernels:
    """The passes of one shape on one device. Each takes several jobs, which run side by side."""

    def __init__(self, shape: Shape, device: torch.device, path: Path) -> None:
        self.shape, self.device, self._library = shape, device, ctypes.CDLL(str(path))
        self._library.scratch_size.restype = ctypes.c_int64
        for name in ("forward", "backward", "step"):
            getattr(self._library, name).restype = ctypes.c_char_p

    def empty(self, *shape: int) -> torch.Tensor:
        return torch.empty(shape, dtype=torch.float32, device=self.device)

    def scratch(self, frames: int = 0) -> torch.Tensor:
        """A job's memory, with room for `backward` over at most `frames`."""
        return self.empty(self._library.scratch_size(ctypes.c_int64(frames)))

    def outputs(
        self, parameters: Sequence[torch.Tensor], inputs: torch.Tensor, frames: int
    ) -> torch.Tensor:
        """The forward pass. A frame has as many samples as the loss has agents."""
        outputs = self.empty(*inputs.shape[:-1], self.shape.widths[-1])
        memory = {"inputs": inputs.contiguous(), "outputs": outputs, "scratch": self.scratch()}
        job = Job(parameters=parameters, **memory)
        self._call("forward", [job], ctypes.c_int64(0), ctypes.c_int64(frames))
        return outputs

    def backward(self, jobs: Sequence[Job], frames: range) -> None:
        self._call("backward", jobs, *map(ctypes.c_int64, (frames.start, len(frames))))

    def step(self, jobs: Sequence[Job], number: int, betas: Sequence[float], eps: float) -> None:
        """Clips each job's gradient, and takes Adam's step of this number, counted from 1."""
        first, second = betas
        adam = 1 - first, 1 - second, eps, 1 - first**number, (1 - second**number) ** 0.5
        self._call("step", jobs, (ctypes.c_float * 5)(*adam))

    def _call(self, name: str, jobs: Sequence[Job], *arguments: Any) -> None:
        function, executor = getattr(self._library, name), ctypes.c_void_p * 2
        arguments = (Job * len(jobs))(*jobs), len(jobs), *arguments
        if self.device.type == "cpu":
            error = function(executor(_parallel_for(), None), *arguments)
        else:
            with torch.cuda.device(self.device):
                error = function(
                    executor(None, torch.cuda.current_stream().cuda_stream), *arguments
                )
        if error:
            raise RuntimeError(f"the network's {name} kernel failed: {error.decode()}")


@functools.cache
def _parallel_for() -> int | None:
    """torch's thread pool, through its stable C interface."""
    library = ctypes.CDLL(str(next(Path(torch.__file__).parent.glob("lib/libtorch_cpu.*"))))
    return ctypes.cast(library.torch_parallel_for, ctypes.c_void_p).value


@functools.cache
def load(shape: Shape, device: torch.device) -> Kernels | None:
    """None on a machine that has neither the kernels nor a compiler, where torch's ops serve."""
    recipe = toolchain.kernel_recipe(device)
    try:
        return Kernels(shape, device, cache.build(shape.source(device.type), recipe))
    except toolchain.BuildError:
        if recipe.compiler is not None:
            raise
        return None
