"""MLIR. `source` and the syntax tables give xDSL operations; the other modules translate them."""
