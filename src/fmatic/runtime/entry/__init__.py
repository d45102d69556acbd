"""The machine code that Python calls, and the routes that it follows."""
