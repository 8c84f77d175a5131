"""Networks that kernels can run."""
