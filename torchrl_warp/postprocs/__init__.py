"""Functions of a batch."""
