"""Environments whose rules are Python: compiled by Numba, and linked to the engine's drivers."""
