"""Turns allocated instructions into bytes and into text, by one table."""
