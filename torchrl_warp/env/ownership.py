"""Keeps a collector's observation true when something else has used its environment."""

import weakref

from torchrl.collectors import Collector

from torchrl_warp.compat import collectors
from torchrl_warp.runtime.native_env import native_base, observe_afresh


def claim(collector: Collector) -> None:
    """Notes that what the collector carries is the rows' present observation."""
    if (base := native_base(collector.env)) is not None:
        base.engine.driver = weakref.ref(collector)


def is_claimed(collector: Collector) -> bool:
    base = native_base(collector.env)
    return base is None or (base.engine.driver is not None and base.engine.driver() is collector)


def catch_up(collector: Collector) -> None:
    """If the rows have moved since the collector's claim, it goes on from there under new ids."""
    if (base := native_base(collector.env)) is None:
        return
    engine = base.engine
    engine.follow_stream()  # before the policy reads what an earlier stream wrote
    if collector.track_traj_ids:
        collectors.make_room_for_ids(collector)
    if is_claimed(collector):
        return
    own = collectors.carried(collector).select("collector", strict=False).copy()
    engine.reset(engine.finished())
    collectors.carry(collector, observe_afresh(collector.env))
    collectors.carried(collector).update(own)
    collectors.abandon_trajectories(collector)
    claim(collector)
