"""`fm.linalg`. Each function is a kernel for one item, or NumPy's where that is faster."""
