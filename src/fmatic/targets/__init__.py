"""Instruction selection, encoding and CPU tables, one folder a family."""
