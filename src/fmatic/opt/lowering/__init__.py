"""Passes that bring planned code down to what a target can select."""
