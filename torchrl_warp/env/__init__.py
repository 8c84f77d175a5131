"""TorchRL's `EnvBase` over a kernel."""
