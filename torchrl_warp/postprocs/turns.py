"""Turns games whose players take turns into an ordinary trajectory for each player."""

import torch
from tensordict import TensorDictBase

from torchrl_warp.compat.tree import flatten
from torchrl_warp.postprocs.frames import find_flags, per_frame, take
from torchrl_warp.postprocs.sequences import COLLECTORS_IDS, last_frames, require_sequences

_MASK = ("collector", "mask")


def split_players(batch: TensorDictBase) -> TensorDictBase:
    """Reorders each row so that a player's moves in a game follow one another.

    A move's "next" becomes that player's next turn, or the end of the game, and its reward all
    that the player gets until then. So value estimators, `MultiStep` and losses apply as they are.
    A move whose player is still waiting when the row or the time runs out has no such "next":
    `("collector", "mask")` is false for it, and its trajectory is truncated before it.
    """
    require_sequences(batch)
    _require_turns(batch)
    batch = batch.contiguous().copy()
    shape, players = batch.shape, batch["next", "reward"].shape[-1]
    real = find_flags(batch, _MASK, "mask")
    game_ends = last_frames(batch, per_frame(batch, ("next", "done")), COLLECTORS_IDS, real)
    player, next_player, terminated = (
        per_frame(batch, key).flatten()
        for key in ("player", ("next", "player"), ("next", "terminated"))
    )
    game = (game_ends.cumsum(-1) - game_ends.long()).flatten()
    row = torch.arange(len(game), device=game.device) // shape[-1]
    trajectory, order = ((row * shape[-1] + game) * players + player).sort(stable=True)
    player = player[order]

    # A move lasts until its player's next one, or to the last frame that the row has of its game.
    ends = game_ends.flatten().nonzero().squeeze(1)
    is_last = trajectory.diff(append=trajectory[-1:] + 1) != 0
    until = torch.where(is_last, ends[torch.searchsorted(ends, order)], order.roll(-1) - 1)
    terminated = terminated[until]
    is_known = terminated | (next_player[until] == player)
    if real is not None:
        is_known &= real.flatten()[order]
    done = is_last | ~is_known.roll(-1)

    reward = _sums(batch["next", "reward"].reshape(-1, players), player, order, until)
    for key, value in flatten(batch).items():
        batch.set(key, take(value, until if key[0] == "next" else order, shape, shape))
    flags = {"done": done, "terminated": terminated, "truncated": done & ~terminated}
    batch["next"].update({k: v.view(*shape, 1) for k, v in {**flags, "reward": reward}.items()})
    if COLLECTORS_IDS in batch:
        batch.set(COLLECTORS_IDS, per_frame(batch, COLLECTORS_IDS) * players + player.view(shape))
    return batch.set(_MASK, is_known.view(shape))


def _require_turns(batch: TensorDictBase) -> None:
    if ("next", "original_reward") in batch:
        raise ValueError("the batch has been through MultiStep: apply split_players first")
    if "player" not in batch or ("next", "reward") not in batch:
        raise KeyError("split_players needs the 'player' and the rewards of a game with turns")
    if batch["next", "reward"].shape[batch.ndim :].numel() < 2:
        raise ValueError("the batch needs a reward for each player: has it been split already?")


def _sums(
    rewards: torch.Tensor, player: torch.Tensor, first: torch.Tensor, last: torch.Tensor
) -> torch.Tensor:
    """What each `player` gets in the frames from `first` to `last`, added in order."""
    sums = rewards[first, player]
    waiting, ahead = (last > first).nonzero().squeeze(1), 1
    while len(waiting):
        frames = first[waiting] + ahead
        sums[waiting] += rewards[frames, player[waiting]]
        waiting, ahead = waiting[frames < last[waiting]], ahead + 1
    return sums
