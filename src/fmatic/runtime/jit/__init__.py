"""Compiles programs for this process, keeps their code, and calls it."""
