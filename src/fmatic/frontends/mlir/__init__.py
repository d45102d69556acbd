"""MLIR. `text` reads a file as xDSL operations, and `dialects` and `tensors` translate them."""
