"""Shows the environments, with their arguments and defaults."""

import argparse
import inspect
from collections.abc import Callable
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from torchrl_warp import registry
from torchrl_warp.commands._environment import NAME_HELP, environment_class
from torchrl_warp.env.base import Env


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", metavar="NAME", nargs="*", help=f"{NAME_HELP} (default: all)")


def run(arguments: argparse.Namespace) -> int:
    classes = {name: environment_class(name) for name in arguments.names or registry.registered()}
    common = _defaults(Env.__init__)
    del common["episode_length"]
    for name, env_class in classes.items():
        summary = (env_class.__doc__ or "").strip().partition("\n")[0]
        own = [f"episode_length={env_class.default_episode_length}"]
        own += _defaults(env_class.declare).values()
        per_row = [f"{n}={p.default:zg}" for n, p in env_class.declared_parameters().items()]
        _show(name, summary, {"arguments": own, "per row": per_row})
    _show("Every environment", "", {"arguments": [*common.values()]})
    return 0


def _defaults(method: Callable[..., Any]) -> dict[str, str]:
    """Each named argument, as it would be written in a call."""
    _, *parameters = inspect.signature(method).parameters.values()
    return {
        p.name: p.name if p.default is p.empty else f"{p.name}={p.default!r}"
        for p in parameters
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }


def _show(name: str, summary: str, sections: dict[str, list[str]]) -> None:
    table = Table(Column(style="dim"), Column(overflow="fold"), box=None, show_header=False)
    for label, entries in sections.items():
        if entries:
            table.add_row(label, ", ".join(entries))
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(name, style="bold", end="  ")
    console.print(summary, soft_wrap=True)
    console.print(table)
    console.print()
