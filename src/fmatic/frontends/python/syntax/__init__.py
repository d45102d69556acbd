"""Walks a function's statements and expressions."""
