"""Environments that use the parts of the CUDA driver which the built-ins may not."""

import torchrl_warp as tw
from torchrl_warp.core.declaration import Continuous, Declaration, Discrete, Field, Group


class Ballot(tw.Env):
    """Counters shared through `scatter`, action masks, and groups with unlike actions."""

    header = "ballot.h"

    def declare(self, voters=2):
        return Declaration(
            state={"votes": Field(3, int), "mood": Field()},
            observation={"tally": Field(3, int)},
            groups={
                "voters": Group(voters, Field(2), Discrete(3, 2, masked=True)),
                "chairs": Group(1, Field(1), Continuous(-1, 1)),
            },
        )


class Tape(tw.Env):
    """One agent whose state is too large for a lane."""

    header = "tape.h"

    def declare(self):
        return Declaration(
            state={"cells": Field(120), "head": Field((), int, 0, 119)},
            observation=Field(2),
            action=Discrete(2),
        )
