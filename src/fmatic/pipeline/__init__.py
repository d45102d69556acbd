"""The whole compiler: `passes` is the table of what runs, and `driver` runs it."""
