"""All that knows TorchRL's or TensorDict's insides."""
