"""Notices when a loop of steps goes on from an observation that the rows have left."""

import copy
import weakref
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from torchrl_warp.compat.pytorch import edit_count
from torchrl_warp.runtime.store import Store


class LoopGuard:
    """A step's TensorDict is known again by its "done" tensor, unless that has been refilled.

    The rows are copied only when something else moves them while that tensor is still held.
    """

    def __init__(self) -> None:
        self._latest: weakref.ref[torch.Tensor] | None = None
        self.interrupted = WeakIdKeyDictionary()  # the edit count and the rows, by "done"

    def note_step(self, done: torch.Tensor) -> None:
        self._latest = weakref.ref(done)

    def is_latest(self, done: Any) -> bool:
        return self._latest is not None and self._latest() is done

    def interrupt(self, store: Store) -> None:
        """Call before the rows are reset, rolled out or given another state."""
        if torch.compiler.is_compiling() or self._latest is None:
            return
        done, self._latest = self._latest(), None
        if done is not None and (edits := edit_count(done)) is not None:
            left = copy.copy(store)
            left.words = store.words.clone()
            self.interrupted[done] = edits, left

    def forbid_return(self) -> None:
        """Transforms have started again, so restoring the rows would not be enough."""
        for done, (edits, _) in list(self.interrupted.items()):
            self.interrupted[done] = edits, None

    def require_current(self, done: Any, store: Store) -> None:
        if not isinstance(done, torch.Tensor) or done not in self.interrupted:
            return
        edits, left = self.interrupted[done]
        if edits == edit_count(done) and not (left and _same_state(left, store)):
            raise RuntimeError(
                "this TensorDict is stale: the environment was reset, rolled out or given another "
                "state after the step that gave it. Go on from what reset() or set_state() "
                "returns, or evaluate on another environment"
            )
        del self.interrupted[done]


def _same_state(first: Store, second: Store) -> bool:
    pairs = zip(first.fields().values(), second.fields().values(), strict=True)
    return all(one.cpu().numpy().tobytes() == other.cpu().numpy().tobytes() for one, other in pairs)
