"""TorchRL's transforms on the fast paths."""
