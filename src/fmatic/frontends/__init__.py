"""Readers: each turns one source language into IR, and knows no target."""
