"""TorchRL's multi-process and distributed collectors over our environments."""
