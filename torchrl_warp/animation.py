"""Episodes as animated pictures."""

import io
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchrl.envs import EnvBase

from torchrl_warp.compat.envs import Policy, as_policy, base_of
from torchrl_warp.core import checks
from torchrl_warp.drawing.rendering import row_indices
from torchrl_warp.env.base import Env

_FORMATS: dict[str, dict[str, Any]] = {
    ".gif": {"format": "GIF"},
    ".png": {"format": "PNG"},
    ".webp": {"format": "WEBP", "lossless": True},
}
_FINAL_PAUSE_MS = 1000


def animate(
    env: EnvBase,
    path: str | os.PathLike[str],
    policy: Any = None,
    *,
    rows: Any = 0,
    episodes: int = 1,
    max_steps: int | None = None,
    size: int = 384,
    fps: int = 20,
) -> Path:
    """Resets `env`, plays it, and writes what `render` shows as a looping animation.

    Args:
        env: one of this package's environments, with or without transforms.
        path: a .gif, .png or .webp file. Missing folders are made.
        policy: any that `rollout` takes, called without gradients. None takes random actions.
        rows: the rows to show, as for `render`. An episode lasts until they have all finished.
        episodes: how many to show, one after another.
        max_steps: cuts each episode short.
        size: the side of each row's picture, in pixels.
        fps: steps per second. GIF rounds a step to a hundredth of a second.
    """
    if not isinstance(base_of(env), Env):
        raise TypeError(f"env must be an environment, as from tw.make, got {env!r:.80}")
    path = Path(path)
    options = _FORMATS.get(path.suffix.lower())
    if options is None:
        raise ValueError(f"path must end in {', '.join(_FORMATS)}, got {str(path)!r}")
    step_ms = round(1000 / checks.integer("fps", fps, 1, 50))
    steps = env.episode_length if max_steps is None else checks.integer("max_steps", max_steps, 1)
    shown = row_indices(rows, env.batch_size[0])
    act = env.rand_action if policy is None else as_policy(policy, env, trust=False)

    frames, durations = [], []
    for _ in range(checks.integer("episodes", episodes, 1)):
        for _ in _play(env, act, shown, steps):
            frames.append(Image.fromarray(env.render(shown, size=size)))
            durations.append(step_ms)
        durations[-1] = _FINAL_PAUSE_MS
    if options["format"] == "GIF":
        frames = _in_one_palette(frames)

    encoded = io.BytesIO()  # so that a failure leaves an earlier file as it was
    first, *rest = frames
    first.save(encoded, save_all=True, append_images=rest, duration=durations, loop=0, **options)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded.getvalue())
    return path


@torch.no_grad()
def _play(env: EnvBase, policy: Policy, rows: list[int], steps: int) -> Iterator[None]:
    """Pauses at the start and after each step, until all of `rows` have finished."""
    tensordict = env.reset()
    yield
    for _ in range(steps):
        tensordict = env.step_mdp(env.step(tensordict.update(policy(tensordict))))
        yield
        if tensordict["done"][rows].all():
            return


def _in_one_palette(frames: list[Image.Image]) -> list[Image.Image]:
    """With a palette per frame, still parts of the picture would flicker and be stored again."""
    # Every frame has a say, since a tag's colour may show in only one.
    counts: Counter[Any] = Counter()
    for frame in frames:
        counts.update({rgb: n for n, rgb in frame.getcolors(frame.width * frame.height) or ()})
    repeats = np.sqrt(list(counts.values())).astype(int)
    samples = np.array(list(counts), np.uint8).repeat(repeats, axis=0)
    palette = Image.fromarray(samples[None]).quantize(127, Image.Quantize.MEDIANCUT)
    return [frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames]
