"""Batched RL environments with native kernels."""

import argparse
import importlib
import pkgutil
import sys

from torchrl_warp import BuildError, commands


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m torchrl_warp", description=__doc__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in pkgutil.iter_modules(commands.__path__):
        if not module.name.startswith("_"):
            command = importlib.import_module(f"{commands.__name__}.{module.name}")
            subparser = subparsers.add_parser(
                module.name, help=command.__doc__, description=command.__doc__
            )
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run)
    arguments = parser.parse_args(argv)
    try:
        return arguments.run(arguments)
    except (BuildError, MemoryError, OSError, TypeError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
