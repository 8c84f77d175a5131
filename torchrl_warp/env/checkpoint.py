"""Environments and TensorDicts as plain data, for `torch.load(..., weights_only=True)`."""

import hashlib
import io
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import torch
from tensordict import TensorDict, TensorDictBase

from torchrl_warp.compat.tree import exact_copy, flatten
from torchrl_warp.core import checks
from torchrl_warp.runtime.store import pack_pool, unpack_pool

if TYPE_CHECKING:
    from torchrl_warp.env.base import Env

FORMAT_VERSION = 1


def _identity(env: "Env") -> dict[str, Any]:
    """What must match between the environment that saved and the one that loads."""
    plain = {k: v for k, v in env.config.items() if type(v) in (bool, int, float, str)}
    identity = {"environment": type(env).__name__, "num_envs": env.num_envs, **plain}
    layout = env.engine.layout
    for name, slot in layout.tables.items():
        words = layout.table_words[slot.word : slot.word + slot.field.size]
        identity[f"sha256({name})"] = hashlib.sha256(words.numpy().tobytes()).hexdigest()[:16]
    return identity


def save(env: "Env") -> dict[str, Any]:
    engine = env.engine
    return {
        "format_version": FORMAT_VERSION,
        "identity": _identity(env),
        "state": env.get_state().to_dict(),
        "params": env.params.to_dict(),
        "episode_length": env.episode_length,
        "reset_pool": None if engine.pool is None else unpack_pool(engine.layout, engine.pool),
        "reset_pool_size": env.reset_pool_size,
        "seed": env.seed,
        "env_offset": env.env_offset,
    }


def prepare_load(env: "Env", saved: Mapping[str, Any]) -> Callable[[], None]:
    """Checks all of a checkpoint, and returns the function that applies it."""
    if saved.get("format_version") != FORMAT_VERSION:
        raise ValueError(
            f"the checkpoint has format version {saved.get('format_version')!r}, "
            f"and this release reads version {FORMAT_VERSION}"
        )
    for name, ours in _identity(env).items():
        if (theirs := saved["identity"].get(name, ours)) != ours:
            raise ValueError(f"the checkpoint has {name}={theirs!r}, and this has {name}={ours!r}")
    engine = env.engine
    values = engine.store.checked_state(saved["state"]) | env.checked_params(saved["params"])
    pool = saved["reset_pool"] and pack_pool(engine.layout, saved["reset_pool"]).to(env.device)
    episode_length = checks.episode_length(saved["episode_length"])
    pool_size = checks.integer("reset_pool_size", saved["reset_pool_size"], 0)
    origin = checks.seed(saved["seed"]), checks.env_offset(saved["env_offset"]), pool_size

    def apply() -> None:
        for name, value in values.items():
            engine.store.write(name, value)
        engine.pool = pool
        env.episode_length = episode_length
        env.__dict__.update(zip(("seed", "env_offset", "reset_pool_size"), origin, strict=True))

    return apply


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
    file = io.BytesIO(state["packed"].cpu().numpy().tobytes())
    return torch.load(file, weights_only=True, map_location="cpu")
