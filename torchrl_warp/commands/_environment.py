"""How commands are told which environment to use."""

import argparse
import importlib
import json
import sys
from pathlib import Path
from typing import Any

from torchrl_warp import registry
from torchrl_warp.env.base import Env

NAME_HELP = "a built-in's name, or your own class as FILE.py:CLASS or MODULE:CLASS"


def environment_class(name: str) -> type[Env]:
    if name.endswith(".py"):
        raise ValueError(f"name the class too, as {name}:CLASS")
    return registry.lookup(imported(name) if ":" in name else name)


def imported(name: str) -> Any:
    """What FILE.py:NAME or MODULE:NAME stands for."""
    module, _, attribute = name.rpartition(":")
    if not module:
        raise ValueError(f"expected FILE.py:NAME or MODULE:NAME, got {name!r}")
    if module.endswith(".py"):
        path = Path(module).resolve(strict=True)
        sys.path.insert(0, str(path.parent))
        module = path.stem
    found = getattr(importlib.import_module(module), attribute, None)
    if found is None:
        raise ValueError(f"{module} has no {attribute!r}")
    return found


def json_object(text: str) -> dict[str, Any]:
    """The `type` of an option that holds constructor arguments."""
    if not isinstance(value := json.loads(text), dict):
        raise argparse.ArgumentTypeError("""expected a JSON object, such as '{"g": 9.81}'""")
    return value
