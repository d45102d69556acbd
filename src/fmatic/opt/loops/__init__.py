"""The passes that bring loops into the form that the planner takes."""
