"""Choosing a route, and filling a batch by it."""
