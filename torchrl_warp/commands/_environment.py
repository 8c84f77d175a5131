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
    if ":" not in name:
        return registry.lookup(name)
    module, _, attribute = name.rpartition(":")
    if module.endswith(".py"):
        path = Path(module).resolve(strict=True)
        sys.path.insert(0, str(path.parent))
        module = path.stem
    found = getattr(importlib.import_module(module), attribute, None)
    if found is None:
        raise ValueError(f"{module} has no class {attribute!r}")
    return registry.lookup(found)


def json_object(text: str) -> dict[str, Any]:
    """The `type` of an option that holds constructor arguments."""
    if not isinstance(value := json.loads(text), dict):
        raise argparse.ArgumentTypeError("""expected a JSON object, such as '{"g": 9.81}'""")
    return value
