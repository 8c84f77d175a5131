"""From a declaration to a compiled library."""
