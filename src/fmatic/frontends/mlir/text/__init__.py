"""Reads the text of MLIR into xDSL's operations."""
