"""Users' own environments, in Python and in C++."""
