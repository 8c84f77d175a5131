"""Environments and TensorDicts as plain data, for `torch.load(..., weights_only=True)`."""

import io
import os
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase

from torchrl_warp.compat.tree import exact_copy, flatten
from torchrl_warp.core import checks
from torchrl_warp.core.declaration import Key, Parameter
from torchrl_warp.env.identity import Identity
from torchrl_warp.runtime.engine import Engine
from torchrl_warp.runtime.store import pack_pool, unpack_pool

FORMAT_VERSION = 1

_SETTINGS = {
    "episode_length": checks.episode_length,
    "reset_pool_size": lambda size: checks.integer("reset_pool_size", size, 0),
    "seed": checks.seed,
    "env_offset": checks.env_offset,
}
SETTINGS = tuple(_SETTINGS)


@dataclass(frozen=True)
class Contents:
    """A checkpoint that has passed every check. `values` go into the rows."""

    values: dict[Key, torch.Tensor]
    pool: torch.Tensor | None
    settings: dict[str, int]


def save(engine: Engine, identity: Identity, settings: Mapping[str, int]) -> dict[str, Any]:
    engine.check()
    return {
        "format_version": FORMAT_VERSION,
        "identity": identity.save(),
        "state": engine.store.state().to_dict(),
        "params": {name: engine.store.read(("params", name)) for name in engine.layout.params},
        "reset_pool": None if engine.pool is None else unpack_pool(engine.layout, engine.pool),
        **settings,
    }


def is_checkpoint(value: Any) -> bool:
    return isinstance(value, Mapping) and {"format_version", "identity"} <= set(value.keys())


def require_entries(state_dict: Any, strict: bool) -> None:
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"a checkpoint is a state_dict, and this is a {type(state_dict).__name__}")
    if strict and not state_dict:
        raise ValueError("the checkpoint is empty")


def read(
    saved: Mapping[str, Any], engine: Engine, identity: Identity, params: Mapping[str, Parameter]
) -> Contents:
    require_entries(saved, strict=True)
    if saved.get("format_version") != FORMAT_VERSION:
        raise ValueError(
            f"the checkpoint has format version {saved.get('format_version')!r}, "
            f"and this release reads version {FORMAT_VERSION}"
        )
    for name in ("identity", "state", "params", "reset_pool", *SETTINGS):
        if name not in saved:
            raise ValueError(f"the checkpoint lacks {name!r}")
    identity.require_match(saved["identity"])
    fields = {"state": {*engine.layout.declaration.state, "episode"}, "params": set(params)}
    for name, ours in fields.items():
        if odd := ours ^ set(saved[name].keys()):
            raise ValueError(f"the checkpoint's {name} and this one's differ in {sorted(odd)}")

    settings = {name: check(saved[name]) for name, check in _SETTINGS.items()}
    values = engine.store.checked_state(saved["state"])
    for name, parameter in params.items():
        values["params", name] = parameter.checked(saved["params"][name], engine.rows)
    pool = saved["reset_pool"] and pack_pool(engine.layout, saved["reset_pool"]).to(engine.device)
    return Contents(values, pool, settings)


def save_tensordict(tensordict: TensorDictBase) -> dict[str, Any]:
    """A copy of the values, with the batch dimensions of every level."""
    dims: dict[Any, Any] = {}
    values = flatten(exact_copy(tensordict), dims, tensordict.ndim)
    device = tensordict.device
    return {"shape": tuple(tensordict.shape), "dims": dims, "values": values, "device": device}


def load_tensordict(saved: Mapping[str, Any], device: torch.device) -> TensorDict:
    """A new copy, with its values on `device`."""
    result = TensorDict(batch_size=saved["shape"], device=saved["device"] and device)
    for key, dims in sorted(saved["dims"].items()):
        result.set(key, TensorDict(batch_size=(*saved["shape"], *dims)))
    for key, value in saved["values"].items():
        result.set(key, value.clone().to(device))
    return result


def pack(state: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """One tensor of bytes: TorchRL sends a worker's state as a TensorDict, which holds no more."""
    torch.save(state, file := io.BytesIO())
    return {"packed": torch.frombuffer(file.getbuffer(), dtype=torch.uint8).clone()}


def unpack(state: Mapping[str, Any]) -> Mapping[str, Any]:
    if "packed" not in state:
        return state
    return load(io.BytesIO(state["packed"].cpu().numpy().tobytes()))


def load(file: Any) -> Any:
    """`torch.load` onto the CPU, which has a dozen ways of saying that a file is cut short."""
    try:
        return torch.load(file, weights_only=True, map_location="cpu")
    except (FileNotFoundError, PermissionError):
        raise
    except (EOFError, OSError, RuntimeError, pickle.UnpicklingError) as error:
        name = file if isinstance(file, str | os.PathLike) else "the data"
        raise ValueError(f"{name} is empty, cut short, or no checkpoint") from error
