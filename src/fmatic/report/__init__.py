"""Explanations of compiled code."""
