"""Turns what a kernel reports, a bad action or failing rules, into an exception."""

import weakref

import torch

from torchrl_warp.runtime import ops

# Never freed, because a queued kernel may still write to one after its environment is gone.
_retired_words: list[torch.Tensor] = []


class Fault:
    """One word of host memory. A GPU writes it through pinned memory, so reading needs no sync."""

    def __init__(self, kernel: int, device: torch.device) -> None:
        pinned = device.type == "cuda"
        with torch.inference_mode(False):
            self.word = torch.zeros(1, dtype=torch.int64, device="cpu", pin_memory=pinned)
        self._kernel, self._value = kernel, memoryview(self.word.numpy())  # type: ignore[arg-type]
        if pinned:
            weakref.finalize(self, _retired_words.append, self.word)

    def raise_if_set(self, store: torch.Tensor) -> None:
        if torch.compiler.is_compiling():
            _raise_in_graph(self._kernel, store, self.word)
        elif self._value[0]:
            _raise(self._kernel, self.word)


def _raise(kernel: int, word: torch.Tensor) -> None:
    is_bad_action, message = ops.library().describe_fault(kernel, int(word))
    word.zero_()
    raise (ValueError if is_bad_action else RuntimeError)(message)


# Claiming to change the store keeps the op in the graph, and in its place among the steps.
@torch.library.custom_op("torchrl_warp_faults::raise_if_set", mutates_args=["store"])
def _raise_in_graph(kernel: int, store: torch.Tensor, word: torch.Tensor) -> None:
    if word.item():
        _raise(kernel, word)
