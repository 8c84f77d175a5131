"""Every use of TorchRL's, TensorDict's and torch's private names. tests/compat covers each."""
