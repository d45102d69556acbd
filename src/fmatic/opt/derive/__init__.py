"""Automatic differentiation, from IR to IR. `expand` is the pass, and says how the rest fits."""
