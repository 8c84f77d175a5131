"""What the postprocs require of a batch."""

from tensordict import TensorDictBase


def require_sequences(batch: TensorDictBase) -> None:
    """Refuses a batch whose last dimension cannot be read as consecutive steps."""
    if "time" in batch.names[:-1]:
        raise ValueError(
            f'"time" must be the last dimension of the batch, whose names are {batch.names}: '
            f"pass batch.transpose({batch.names.index('time')}, -1)"
        )
    if 0 in batch.shape:
        raise ValueError(f"the batch is empty: its batch size is {list(batch.shape)}")
