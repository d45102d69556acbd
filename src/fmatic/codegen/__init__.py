"""Scheduling, load folding and register allocation, once for every CPU."""
