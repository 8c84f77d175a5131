"""Replays a whole batch of policy calls and steps as one CUDA graph, where that is safe.

A graph repeats device work and no Python. So it is used only for a policy whose Python does the
same on every call, and only while nothing that the graph froze has changed.
"""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.envs import exploration_type

from torchrl_warp.batches.batch import Batch
from torchrl_warp.compat.internals import Policy
from torchrl_warp.compat.tree import exact_copy, flatten

_LIBRARIES = ("torch.nn.", "tensordict.nn.", "torchrl.modules.", "torchrl_warp.")


def opaque_reason(policy: Any) -> str | None:
    """Why the policy may have Python of its own that a replay would skip, or None."""
    if not isinstance(policy, nn.Module):
        return "the policy is not a module"
    for module in policy.modules():
        if not type(module).__module__.startswith(_LIBRARIES):
            return f"the policy contains {type(module).__name__}, which is no library's module"
        if isinstance(module, TensorDictModule) and not isinstance(module.module, nn.Module):
            return "the policy contains a plain function"
        if is_hooked(module):
            return "the policy is hooked"
    return "there are global forward hooks" if has_global_hooks() else None


def is_hooked(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks) or "forward" in vars(module)


def has_global_hooks() -> bool:
    hooks = nn.modules.module
    return bool(hooks._global_forward_hooks or hooks._global_forward_pre_hooks)


def _frozen(policy: Any, batch: Batch, start: TensorDictBase) -> list[Any]:
    """What a graph takes as fixed: addresses, shapes, and every Python setting in sight."""
    engine = batch.env.engine
    tensors: list[Any] = [engine.store.words, engine.pool]
    traits: list[Any] = [batch.steps, exploration_type(), torch.is_autocast_enabled("cuda")]
    for module in policy.modules() if isinstance(policy, nn.Module) else ():
        tensors += [*module.parameters(recurse=False), *module.buffers(recurse=False)]
        tensors += [value for value in vars(module).values() if torch.is_tensor(value)]
        traits += [
            id(module),
            *(v for v in vars(module).values() if isinstance(v, int | float | str)),
        ]
    traits += [(each.data_ptr(), each.shape) for each in tensors if each is not None]
    return traits + sorted((key, v.shape, v.dtype) for key, v in flatten(start).items())


class CudaGraphs:
    """The two things that are asked of the device."""

    @contextlib.contextmanager
    def watch_syncs(self) -> Iterator[list[Any]]:
        """Yields a list that, once the block has ended, has each host sync made inside it."""
        syncs: list[Any] = []
        previous = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("always", "called a synchronizing|Synchronization debug mode")
            torch.cuda.set_sync_debug_mode(max(previous, 1))
            try:
                yield syncs
            finally:
                torch.cuda.set_sync_debug_mode(previous)
        for each in caught:
            if "called a synchronizing" in str(each.message):
                syncs.append(each)
            elif "debug mode is a prototype" not in str(each.message):
                warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)

    def capture(self, device: torch.device, work: Callable[[], Any]) -> tuple[Callable, Any]:
        """Records `work` without running it. Returns what replays it, and what it returned."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(device):
            side = torch.cuda.Stream()
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                result = work()
        return graph.replay, result


@dataclass(frozen=True)
class _Recording:
    replay: Callable[[], None]
    start: TensorDictBase
    batch: Batch
    following: TensorDictBase


class Replayer:
    """Fills batches step by step until two in a row are alike, and from then on by replay.

    Args:
        wanted: True vouches for a policy that `opaque_reason` would refuse. False never captures.
    """

    def __init__(self, wanted: bool | None, graphs: CudaGraphs | None) -> None:
        self.reason: str | None = "no batch has been collected step by step yet"
        self._wanted, self._graphs = wanted, graphs
        self._frozen: list[Any] = []
        self._failure: str | None = None
        self._recording: _Recording | None = None

    def _refusal(self, policy: Any) -> str | None:
        if self._graphs is None:
            return "the environment is not on a CUDA device"
        if self._wanted is False:
            return "capture_policy is False"
        return None if self._wanted else opaque_reason(policy)

    def fill(self, batch: Batch, policy: Any, act: Policy, start: TensorDictBase) -> TensorDictBase:
        """`batch.fill_stepwise(act, ...)`, where `act` calls `policy`."""
        self.reason = self._refusal(policy)
        if self.reason is not None or self._graphs is None:
            return batch.fill_stepwise(act, start, batch.steps)

        if (frozen := _frozen(policy, batch, start)) != self._frozen:
            self._frozen, self._recording = frozen, None
            with self._graphs.watch_syncs() as syncs:
                following = batch.fill_stepwise(act, start, batch.steps)
            self._failure = "the policy waits for the device" if syncs else None
            self.reason = self._failure or "the policy is new or has changed, so it is warming up"
            return following

        if self._recording is None and self._failure is None:
            try:
                self._recording = _record(self._graphs, batch, act, start)
            except RuntimeError as error:
                self._failure = f"capture failed: {error}"
        if (recording := self._recording) is None:
            self.reason = self._failure
            return batch.fill_stepwise(act, start, batch.steps)

        recording.start.update_(start)
        recording.replay()
        for key, value in recording.batch.values.items():
            batch.allocate(key, value.shape[2:], value.dtype).copy_(value)
        batch.dims.update(recording.batch.dims)
        return exact_copy(recording.following)


def _record(graphs: CudaGraphs, like: Batch, act: Policy, start: TensorDictBase) -> _Recording:
    start, batch = exact_copy(start), Batch(like.env, like.steps, like.template)
    replay, following = graphs.capture(
        like.env.device, lambda: batch.fill_stepwise(act, start.copy(), batch.steps)
    )
    return _Recording(replay, start, batch, following)
