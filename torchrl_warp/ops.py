"""Loads the torch ops and the kernels that they run."""

import functools
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from torchrl_warp import cache, toolchain
from torchrl_warp.codegen import CSRC, Source, flatten
from torchrl_warp.layout import Layout, Leaf

_loading = threading.Lock()
_numbers: dict[Path, int] = {}
_layouts: dict[int, Layout] = {}


def ops_source() -> str:
    return flatten([Source.read(CSRC / "ops/library.cpp")])


@functools.cache
def _load_ops() -> Any:
    torch.ops.load_library(cache.build(ops_source(), toolchain.ops_recipe()))
    _register_fakes()
    return torch.ops.torchrl_warp


def library() -> Any:
    """The namespace of the ops, built and loaded on first use."""
    with _loading:
        return _load_ops()


def load_kernel(source: str, recipe: toolchain.Recipe, layout: Layout) -> int:
    """Returns the number by which the ops know this kernel."""
    with ThreadPoolExecutor(1) as builder:  # on first use, both libraries compile at once
        loading = builder.submit(library)
        path = cache.build(source, recipe)
        ops = loading.result()
    if path not in _numbers:
        number = ops.load(str(path))
        _layouts[number] = layout
        _numbers[path] = number
    return _numbers[path]


def _register_fakes() -> None:
    """Tells `torch.compile` what each op returns."""

    def empty(kernel: int, store: torch.Tensor, leaves: Sequence[Leaf]) -> list[torch.Tensor]:
        rows = store.numel() // _layouts[kernel].stored_words
        return [store.new_empty((rows, *leaf.shape), dtype=leaf.dtype) for leaf in leaves]

    def view(kernel: int, store: torch.Tensor, *_: Any) -> list[torch.Tensor]:
        return empty(kernel, store, _layouts[kernel].view)

    def sample(kernel: int, store: torch.Tensor, *_: Any) -> list[torch.Tensor]:
        return empty(kernel, store, _layouts[kernel].actions)

    def step(kernel: int, store: torch.Tensor, *arguments: Any) -> list[torch.Tensor]:
        layout, auto_reset = _layouts[kernel], arguments[-1]
        return empty(kernel, store, layout.next + (layout.view if auto_reset else []))

    fakes = {"observe": view, "reset": view, "rollout": view, "sample": sample, "step": step}
    for name, fake in fakes.items():
        torch.library.register_fake(f"torchrl_warp::{name}", fake)
    torch.library.register_fake("torchrl_warp::number_trajectories", lambda *_: None)
