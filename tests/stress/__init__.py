"""Extreme sizes and long runs. `make stress` runs them at full size, and `make test` smaller."""
