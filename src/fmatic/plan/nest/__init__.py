"""A loop nest as the planner sees it."""
