"""The subcommands of `python -m torchrl_warp`, a module each.

A module's docstring is its help. It has `add_arguments(parser)`, and `run(arguments)`, which
returns the exit status.
"""
