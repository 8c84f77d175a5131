"""Fills one `[rows, steps]` batch: in a single kernel call, or a step at a time under a policy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from tensordict import TensorDict, TensorDictBase

from torchrl_warp.batches.recorder import Recorder
from torchrl_warp.compat.internals import Policy
from torchrl_warp.compat.tree import Tree, flatten
from torchrl_warp.core.declaration import Key
from torchrl_warp.kernels.layout import Layout, Leaf
from torchrl_warp.runtime import memory
from torchrl_warp.runtime.engine import ActionSource, Tensors

if TYPE_CHECKING:
    from torchrl_warp.env.base import Env

# A fraction of a second of work, in words written. Python sees Ctrl-C between calls.
_WORK_PER_CALL = 2**28


@dataclass(frozen=True)
class KernelActions:
    """How a kernel comes by its actions without Python. `inputs` are actions or weights."""

    source: ActionSource
    inputs: Tensors = ()
    kernel: int | None = None  # an actor's kernel, with its layout
    layout: Layout | None = None


def run_plan(
    env: "Env",
    plan: KernelActions,
    steps: range,
    resets: int,
    root: Tensors = (),
    next: Tensors = (),
) -> Tensors:
    """Runs `steps` in calls short enough to interrupt, and returns the view after them."""
    engine = env.engine
    weights = 0 if plan.kernel is None else sum(weight.numel() for weight in plan.inputs)
    rows = max(engine.rows, 64)  # a tile costs the same however few rows it has
    work = rows * (engine.layout.words + engine.layout.agents * weights // 16)
    budget = _WORK_PER_CALL * (1 if engine.device.type == "cpu" else 64)
    stride = max(budget // work, 1)
    for first in range(0, len(steps), stride):
        part = steps[first : first + stride]
        view = engine.rollout(
            plan.source, plan.inputs, part, resets, root=root, next=next, kernel=plan.kernel
        )
    return view


class Format:
    """The keys, shapes and dtypes of a `[rows, steps]` TensorDict, for making more like it."""

    def __init__(self, like: TensorDictBase) -> None:
        dims: dict[Key, tuple[int, ...]] = {}
        self.values = flatten(like, dims, like.ndim)
        self.tree = Tree(self.values, dims, like.batch_size, timed=True)
        self.is_plain = all(type(value) is torch.Tensor for value in self.values.values())


class Batch:
    """The tensors of a batch, by key, while they are written.

    Args:
        template: fixes the keys, shapes and dtypes. Without one, the batch has whatever the
            policy writes. Either way, an entry is zero at the steps that lack it.
        reused: tensors to write to instead of new ones, where they fit.
    """

    def __init__(
        self,
        env: "Env",
        steps: int,
        template: Format | None = None,
        reused: Mapping[Key, Any] | None = None,
    ) -> None:
        self.env, self.steps = env, steps
        self.values: dict[Key, Any] = {}
        self._layout, self._rows, self._device = env.engine.layout, env.num_envs, env.device
        self.dims = dict(self._layout.group_dims)
        self.template = template
        self.last_done: torch.Tensor | None = None  # of the latest step taken under a policy
        self._reused = reused or {}
        nbytes = env.num_envs * steps * self._layout.step_bytes
        memory.require(f"a batch of {env.num_envs:,} x {steps:,} steps", nbytes, env.device)
        self._next = self.allocate_leaves(self._layout.next, ("next",))

    def allocate(self, key: Key, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        shape, device = (self._rows, self.steps, *shape), self._device
        old = self._reused.get(key)
        fits = old is not None and (old.shape, old.dtype, old.device) == (shape, dtype, device)
        if old is None or not fits or not old.is_contiguous() or old.requires_grad:
            old = self.env.recycler.empty(key, shape, dtype)
        self.values[key] = old
        return old

    def allocate_leaves(self, leaves: Sequence[Leaf], prefix: Key = ()) -> list[torch.Tensor]:
        return [self.allocate((*prefix, *leaf.key), leaf.shape, leaf.dtype) for leaf in leaves]

    def fill(self, plan: KernelActions, start: TensorDictBase, resets: int) -> TensorDictBase:
        """Runs every step in the kernel, and returns the TensorDict that follows them."""
        layout = plan.layout or self._layout
        if plan.source is ActionSource.GIVEN:
            self.values.update(zip((leaf.key for leaf in layout.actions), plan.inputs, strict=True))
        root = self.allocate_leaves(
            layout.view if plan.source is ActionSource.GIVEN else layout.root
        )
        view = run_plan(self.env, plan, range(self.steps), resets, root, self._next)
        following = self.env.view_tree.build_over(view, start)
        # Whatever else the start holds is carried through unchanged.
        for key, value in flatten(following, self.dims).items():
            if key not in self.values and self.wants(key):
                self.values[key] = torch.stack([value] * self.steps, 1)
        return following

    def fill_stepwise(self, policy: Policy, start: TensorDictBase, resets: int) -> TensorDictBase:
        """Calls the policy before each step, and returns the TensorDict that follows the last.

        The root is recorded as the policy leaves it.
        """
        env, tensordict, recorder = self.env, start, Recorder(self)
        read_step, engine, view_tree = env.read_step, env.engine, env.view_tree
        count, done = len(self._next), self._layout.next.index(self._layout.flags[0])
        view: Tensors = ()
        for step in range(self.steps):
            tensordict = policy(tensordict)
            outputs = engine.step(*read_step(tensordict), step < resets)
            recorder.add(tensordict, view, outputs[:count])
            view, self.last_done = outputs[count:] or engine.observe(), outputs[done]
            tensordict = view_tree.build_over(view, tensordict)
        recorder.finish()
        return tensordict

    def wants(self, key: Key) -> bool:
        """Whether the root's entry is recorded. A collector fills in its own afterwards."""
        return key[0] != "collector" and (self.template is None or key in self.template.values)

    def to_tensordict(self, device: torch.device | None) -> TensorDict:
        if (template := self.template) is None:
            tree = Tree(self.values, self.dims, (self.env.num_envs, self.steps), timed=True)
            return tree.build(list(self.values.values()), device)
        for key, like in template.values.items():
            if key not in self.values:
                self.allocate(key, like.shape[2:], like.dtype).zero_()
            elif self.values[key].dtype is not like.dtype:
                self.values[key] = self.values[key].to(like.dtype)
        return template.tree.build([self.values[key] for key in template.values], device)
