"""Builds the vector code of a tile, and the loops around it."""
