"""Judges how a kernel writes its batch, from a log of its stores. It stands in for a GPU's clock.

A *burst* is what one block writes between two of its barriers, a *run* a stretch of neighbouring
bytes in a burst, and a *request* one store instruction of one warp.
"""

from typing import NamedTuple

import numpy as np

SECTOR = 32  # bytes: the unit in which a GPU's caches and memory move data
STORE = np.dtype([(name, np.int64) for name in ("leaf", "offset", "size", "burst", "request")])


class Audit(NamedTuple):
    run_bytes: float  # the mean length of a run
    sectors: float  # touched by runs, for each sector of data
    request_sectors: float  # the same for requests, which shows whether threads write together

    @property
    def rank(self):
        """Lower is faster. Sectors that are written in parts cost more than short runs do."""
        return self.sectors, -self.run_bytes


def audit(stores):
    """The `Audit` of an array of `STORE`s."""
    total = stores["size"].sum()
    runs, sectors = _runs_and_sectors(stores, "burst")
    _, request_sectors = _runs_and_sectors(stores, "request")
    return Audit(total / runs, SECTOR * sectors / total, SECTOR * request_sectors / total)


def _runs_and_sectors(stores, unit):
    stores = np.sort(stores, order=[unit, "leaf", "offset"])
    begin, end = stores["offset"], stores["offset"] + stores["size"]
    together = (np.diff(stores[unit]) == 0) & (np.diff(stores["leaf"]) == 0)
    joined = together & (begin[1:] == end[:-1])
    first, last = begin // SECTOR, (end - 1) // SECTOR
    shared = together & (first[1:] == last[:-1])
    return len(stores) - joined.sum(), (last - first + 1).sum() - shared.sum()
