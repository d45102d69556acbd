"""Functions that are called and not translated in line: recursive ones, and large helpers."""
