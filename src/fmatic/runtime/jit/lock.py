"""The lock, for the pool of threads."""

from fmatic.lock import LOCK as LOCK
