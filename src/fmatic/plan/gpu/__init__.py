"""The GPU plan: which thread does what, and what goes through shared memory."""
