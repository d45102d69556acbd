"""Passes over sums, extremes and other values that a loop carries."""
