"""Faults at run time: each ends in a clear error or a full recovery, and nothing is lost."""
