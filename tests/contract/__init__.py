"""What every environment promises. Each test runs on all of `tw.registered()`."""
