"""Passes that prove checks away, or move them in front of their loops."""
