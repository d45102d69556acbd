"""NumPy's functions, as loops over scalars."""
