"""Other people's Numba functions, imported from their libraries and run under both compilers."""
