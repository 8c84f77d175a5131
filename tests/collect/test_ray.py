import os
import socket
import sys

import pytest

import torchrl_warp as tw
from collect.support import FRAMES, assert_rows, brake, learn, make, whole
from examples.inventory import Inventory
from examples.maze import Maze
from torchrl_warp.kernels import cache

# The fixture's settings include a private one, so they are not all that keeps Ray off the network.
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        [name for _, name in socket.if_nameindex()] != ["lo"],
        reason="run without a network: unshare -rn sh -c 'ip link set lo up && pytest -m slow ...'",
    ),
]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A Ray cluster that neither listens nor calls beyond the loopback interface."""
    home = tmp_path_factory.mktemp("home")
    # With no cluster file, Ray asks the clouds' metadata services where it is running.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHRL_WARP_CACHE", str(cache.cache_dir()))
        patch.setenv("HOME", str(home))
        patch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_worker_niceness", "0")  # or workers starve on a busy machine
        # Ray's single-machine mode. Outside it, 127.0.0.1 is replaced by a reachable address.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        ray = pytest.importorskip("ray")
        patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)  # read on import
        ray.init(
            "local",
            num_cpus=2,
            object_store_memory=200 << 20,
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
        )
        try:
            assert ray.util.get_node_ip_address() == "127.0.0.1"
            yield
        finally:
            ray.shutdown()


@pytest.fixture
def start(cluster):
    from torchrl.collectors.distributed import RayCollector

    started = []

    def start(envs, policy=None, **options):
        options |= {"frames_per_batch": FRAMES, "total_frames": 9 * FRAMES, "sync": True}
        started.append(RayCollector(envs, policy, remote_configs={"num_cpus": 1}, **options))
        return started[-1]

    yield start
    for collector in started:
        collector.shutdown()


@pytest.mark.parametrize("env_class", [Maze, Inventory])
def test_users_environments_collect_the_rows_of_one_batch(start, env_class):
    collector = start([lambda: make(env_class), make(env_class)], collector_class=tw.Collector)
    assert_rows(next(iter(collector)), next(whole(env_class)))
    assert collector.get_distant_attr("slow_path_reason") == [None, None]


def test_actor_runs_in_the_workers_kernels_and_takes_new_weights(start):
    actor = tw.MLPActor(make())
    collector = start([make()] * 2, actor, collector_class=tw.Collector)
    for batch, expected, _ in zip(collector, whole(policy=actor), range(3), strict=False):
        assert_rows(batch, expected)
        learn(actor)
        collector.update_policy_weights_()
    assert collector.get_distant_attr("env.threads") == [1, 1]


def test_stock_workers_get_their_own_rows(start):
    assert_rows(next(iter(start([make] * 2, brake))), next(whole(policy=brake)))
