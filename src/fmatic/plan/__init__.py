"""The planner: which axes go in lanes and registers, and the code that results."""
