"""Tensors: values with no memory of their own, until they need some."""
