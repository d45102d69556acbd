"""`kernel`: Python functions that are compiled for the arguments that they meet."""
