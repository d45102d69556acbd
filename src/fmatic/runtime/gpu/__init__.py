"""Launches kernels on the arrays of CuPy and PyTorch. Only a call with such an array imports it."""
