"""Rewrites as rows of tables, so that a test can check every one against exact arithmetic."""
