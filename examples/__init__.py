"""Runnable scripts. This file lets tests and benchmarks import them too."""
