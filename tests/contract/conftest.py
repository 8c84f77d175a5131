import functools

import pytest
from matrix import sampled

import torchrl_warp as tw

# Beside every default configuration: a game so small that rows end by its rules all the time.
VARIANTS = {
    "TagGridWorld-tiny": (
        "TagGridWorld",
        {"num_taggers": 2, "grid_length": 2, "use_full_observation": False},
    ),
}


@pytest.fixture(params=[*sampled(), *sampled(VARIANTS)])
def case(request):
    """Constructs one kind of environment: by default 5 rows, from seed 0, with short episodes."""
    name, config = VARIANTS.get(request.param, (request.param, {}))
    return functools.partial(tw.make, name, num_envs=5, seed=0, episode_length=4, **config)


@pytest.fixture
def make(case, device):
    return functools.partial(case, device=device)
