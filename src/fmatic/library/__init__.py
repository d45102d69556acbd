"""Functions in the kernel language. Each also runs as plain Python, which is its oracle."""
