"""A kernel bound to its rows."""
