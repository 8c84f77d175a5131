"""Holds `split_trajectories` and `MultiStep` to plain loops over the `done` flags.

Agreeing with the loops implies the invariants: the mask counts each frame once, a row has one
id and at most one `done`, `gamma` fits `steps_to_next_obs`, and n = 1 changes nothing.
"""

import itertools
from collections.abc import Iterator

import torch
from tensordict import TensorDictBase

from torchrl_warp.checker import compare
from torchrl_warp.checker.compare import Tolerance
from torchrl_warp.checker.trace import first_ending
from torchrl_warp.checker.verdict import Judge
from torchrl_warp.postprocs.multistep import MultiStep
from torchrl_warp.postprocs.split import split_trajectories

GAMMA, MAX_N_STEPS = 0.9, 13
_MAX_ROWS, _REACH = 16, 32
_MASK = ("collector", "mask")
_ROUNDING = torch.finfo(torch.float32).eps


def check_postprocs(judge: Judge, collected: TensorDictBase, reference: TensorDictBase) -> None:
    """Works on the steps around the first episode's end, where all that can go wrong does."""
    ending = first_ending(collected[:_MAX_ROWS])
    first = max(ending - _REACH, 0)
    window = (slice(_MAX_ROWS), slice(first, ending + _REACH))
    batch = collected[window].contiguous()
    reference = reference[window].set("collector", batch["collector"])

    split, reference_split = split_trajectories(batch), split_trajectories(reference)
    judge.of(f"split_trajectories of the steps from {first} against a plain loop").require_equal(
        split, _plain_split(batch)
    )
    sums = [key for key in compare.leaves(batch) if key[0] == "next" and key[-1] == "reward"]
    largest = max(float(batch[key].abs().max()) for key in sums)
    allowed = judge.scenario.tolerance
    for n, expected in enumerate(_plain_multistep(batch, sums), 1):
        name, postproc = f"MultiStep({GAMMA}, {n})", MultiStep(GAMMA, n)
        whole, padded = postproc(batch), postproc(split)

        at = judge.of(f"{name} against a plain loop", first_step=first)
        at.require_equal(whole.exclude("gamma", *sums), expected.exclude("gamma", *sums))
        rounding = Tolerance(n * _ROUNDING, n * _ROUNDING * largest)
        at.require_equal(whole.select(*sums), expected.select(*sums), rounding)
        at.require_equal(whole.select("gamma"), expected.select("gamma"), Tolerance(1e-6, 0))

        at = judge.of(f"{name} after a split against before it", first_step=first)
        at.require_equal(padded[split[_MASK]].exclude(_MASK).reshape(batch.shape), whole, rounding)

        # The errors of a sum's terms add up.
        summed = Tolerance(
            allowed.rtol, n * (allowed.atol + allowed.rtol * largest) + rounding.atol
        )
        at = judge.of(f"{name} of the split steps from {first}, reference against kernel")
        at.require_equal(padded, postproc(reference_split), summed)


def _plain_split(batch: TensorDictBase) -> TensorDictBase:
    trajectories: list[list[int]] = []
    rows, steps = batch.shape
    done = batch["next", "done"].flatten().tolist()
    for frame in range(rows * steps):
        if frame % steps == 0 or done[frame - 1]:
            trajectories.append([])
        trajectories[-1].append(frame)
    longest = max(map(len, trajectories))
    padded = [frames + [-1] * (longest - len(frames)) for frames in trajectories]
    index = torch.tensor(padded, device="cpu")
    split = batch.reshape(-1)[index]
    return split.masked_fill_(index < 0, 0).set(_MASK, index >= 0)


def _plain_multistep(
    batch: TensorDictBase, reward_keys: list[tuple[str, ...]]
) -> Iterator[TensorDictBase]:
    """The results for n = 1, 2 and so on. Each looks one frame further than the last."""
    rows, steps = batch.shape
    done = batch["next", "done"].squeeze(-1).tolist()
    rewards = {key: batch[key].double().numpy() for key in reward_keys}
    sums = {key: values.copy() for key, values in rewards.items()}
    lasts = [list(range(steps)) for _ in range(rows)]
    for _ in range(MAX_N_STEPS):
        last = torch.tensor(lasts, device="cpu")
        counts = last - torch.arange(steps, device="cpu") + 1
        result = batch.copy()
        result["next"] = batch["next"].gather(1, last)
        result["next"].update(batch["next"].select("done", "truncated"))
        result["next", "original_terminated"] = batch["next", "terminated"]
        result["gamma"], result["nonterminal"] = (GAMMA ** counts.double()).float(), counts > 1
        result["steps_to_next_obs"] = counts
        for key, values in sums.items():
            result[key] = torch.from_numpy(values).float()
            result[*key[:-1], "original_reward"] = batch[key]
            if group := key[1:-1]:
                result[*group, "steps_to_next_obs"] = counts[..., None].expand(values.shape[:-1])
        yield result

        for row, step in itertools.product(range(rows), range(steps)):
            later = lasts[row][step] + 1
            if later < steps and not done[row][later - 1]:
                lasts[row][step] = later
                for key, values in rewards.items():
                    sums[key][row, step] += GAMMA ** (later - step) * values[row, later]
