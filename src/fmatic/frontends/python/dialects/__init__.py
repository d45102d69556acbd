"""The rules that give a function's numbers their types: Python's and NumPy's, or Numba's."""
