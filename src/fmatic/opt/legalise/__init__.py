"""Rewrites the operations that a target refuses into ones that it takes."""

from fmatic.ir.core import Function
from fmatic.machine.target import Target


def legalise(function: Function, target: Target) -> None:
    pass
