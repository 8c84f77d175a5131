"""Check an environment against its reference. Exits with 1 if they differ."""

import argparse
import inspect
import sys
import traceback

from torchrl_warp.checker import ConsistencyError, check_consistency
from torchrl_warp.commands._environment import NAME_HELP, environment_class, imported, json_object

_OPTIONS = {
    "num_envs": (int, "the rows to run"),
    "num_episodes": (int, "how many episodes every row must end"),
    "seed": (int, "the seed of environments and actions"),
    "rtol": (float, "the relative tolerance against the reference"),
    "atol": (float, "the absolute tolerance against the reference"),
}
_FUNCTIONS = {
    "policy": "also plays each scenario",
    "original": "makes the environment that this one was ported from",
    "read_state": "gives the original's state",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", help=NAME_HELP)
    parser.add_argument(
        "--config",
        type=json_object,
        action="append",
        help="constructor arguments as JSON, in place of the default scenarios; may be repeated",
    )
    parser.add_argument("--devices", nargs="+", help="by default the CPU and, if present, a GPU")
    defaults = inspect.signature(check_consistency).parameters
    for name, (kind, meaning) in _OPTIONS.items():
        flag, default = f"--{name.replace('_', '-')}", defaults[name].default
        parser.add_argument(flag, type=kind, default=default, help=f"{meaning} ({default})")
    for name, meaning in _FUNCTIONS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", metavar="FILE.py:NAME", help=meaning)


def run(arguments: argparse.Namespace) -> int:
    given = arguments.config
    configs = given and {f"config {number}": config for number, config in enumerate(given, 1)}
    options = {name: getattr(arguments, name) for name in (*_OPTIONS, "devices")}
    options |= {name: imported(path) for name in _FUNCTIONS if (path := getattr(arguments, name))}
    try:
        print(check_consistency(environment_class(arguments.name), configs, **options))
    except ConsistencyError as error:
        print(error, file=sys.stderr)
        return 1
    except Exception as error:
        if not hasattr(error, "__notes__"):  # the checker adds one to what a reference raises
            raise
        traceback.print_exception(error)
        return 1
    return 0
