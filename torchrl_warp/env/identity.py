"""What must match between the environment that saved a checkpoint and the one that loads it."""

import dataclasses
import enum
import hashlib
import os
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from torchrl_warp.kernels.layout import Layout

_SCALARS = (bool, int, float, str)
_LONGEST_DESCRIPTION = 80


@dataclasses.dataclass(frozen=True)
class Identity:
    """`arguments` are those of `declare`, and `defaults` its defaults for them."""

    name: str
    version: int
    rows: int
    arguments: Mapping[str, Any]
    defaults: Mapping[str, Any]
    layout: Layout

    def save(self) -> dict[str, Any]:
        arguments = {name: describe(value) for name, value in self.arguments.items()}
        constants = {
            f"constant {k}": describe(v) for k, v in self.layout.declaration.constants.items()
        }
        identity = {"environment": self.name, "num_envs": self.rows, **arguments}
        for name, slot in self.layout.tables.items():
            words = self.layout.table_words[slot.words.start : slot.words.stop]
            identity[f"sha256({name})"] = _digest(words.numpy().tobytes())
        return identity | constants | {"rules version": self.version}

    def require_match(self, saved: Mapping[str, Any]) -> None:
        ours, theirs = self.save(), dict(saved)
        if "rules version" not in theirs:
            # The first release left out constants, and every argument that was no plain scalar.
            unknown = {k for k in ours if k.startswith("constant ")}
            unknown |= {k for k, v in self.arguments.items() if type(v) not in _SCALARS}
            theirs = {"rules version": 1, **{key: ours[key] for key in unknown}, **theirs}
        # An argument that was added since then had, in effect, its default.
        theirs = {k: describe(v) for k, v in self.defaults.items() if k in ours} | theirs
        for key in ours | theirs:
            if key not in ours or key not in theirs or ours[key] != theirs[key]:
                raise ValueError(
                    f"the checkpoint has {_entry(theirs, key)}, and this has {_entry(ours, key)}"
                )


def _entry(identity: Mapping[str, Any], key: str) -> str:
    return f"{key}={identity[key]!r}" if key in identity else f"no {key}"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def describe(value: Any) -> Any:
    """A plain value that is equal for equal settings, in whichever container they come."""
    if isinstance(value, np.generic) or getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if value is None or isinstance(value, _SCALARS):
        return value if value == value else "nan"
    text = _text(value)
    return text if len(text) <= _LONGEST_DESCRIPTION else f"sha256 {_digest(text.encode())}"


def _text(value: Any) -> str:
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        return _text(value.tolist())
    if isinstance(value, enum.Enum):
        return describe(value)
    if isinstance(value, int | float):  # kernels hold 1, 1.0 and True alike, and floats in 32 bits
        return str(int(value)) if value % 1 == 0 else str(np.float32(value))
    if value is None or isinstance(value, str | bytes | os.PathLike):
        return repr(value)
    if isinstance(value, list | tuple | range):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(map(_text, value)))}}}"
    if isinstance(value, Mapping):
        return f"{{{', '.join(sorted(f'{_text(k)}: {_text(v)}' for k, v in value.items()))}}}"
    if isinstance(value, SimpleNamespace):
        return _text(vars(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _text({each.name: getattr(value, each.name) for each in dataclasses.fields(value)})
    # Whatever else it decides shows in the constants and the tables.
    return getattr(value, "__name__", type(value).__name__)
