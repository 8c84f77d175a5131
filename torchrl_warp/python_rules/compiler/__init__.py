"""Compiles Python rules with Numba's front end, type inference and lowering, to one LLVM module.

That module becomes the CPU's object and the GPU's PTX, so both run the same operations. It needs
nothing of Numba or Python at run time.
"""
