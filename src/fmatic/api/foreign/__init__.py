"""Calls with arrays of PyTorch, JAX or Dask, which give results of the same kind."""
