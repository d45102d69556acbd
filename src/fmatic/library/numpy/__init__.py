"""NumPy's functions that are written in the kernel language, under NumPy's own signatures."""
