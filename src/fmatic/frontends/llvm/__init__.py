"""LLVM IR, as text or bitcode, to fmatic's own."""
