"""Passes over values and branches, which need to know nothing of loops."""
