"""How a nest is to run: the steps, and the heuristics that propose them."""
