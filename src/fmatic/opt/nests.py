"""Brings loops into the form that the planner takes."""

from __future__ import annotations

from fmatic.ir.core import Function


def prepare_nests(function: Function) -> None:
    """Rewrites the loops of `function` in place."""
