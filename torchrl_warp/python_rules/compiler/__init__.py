"""Turns Python rules into C++, by running them on numbers whose values are not yet known.

Whatever is known while compiling (shapes, constants, functions, tuples) is an ordinary Python
value and leaves no trace. What remains is arithmetic, loads, stores, checks and loops.

    bytecode     reads a function into blocks of instructions, with Numba
    interpreter  runs those blocks, and inlines every call
    operations   what rules may call, and what operators and attributes mean
    library      the functions that are easiest to write as rules themselves
    row          `self`
    flow         branches and loops
    arrays, sequences, numbers    the values
    code         the statements that result, which `cpp` writes out
"""
