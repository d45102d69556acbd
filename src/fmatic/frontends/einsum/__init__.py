"""Einsum subscripts as loop nests."""
