"""The threads that run long loops."""
