"""Turns addresses that are linear in a loop's index into carried pointers."""

from fmatic.ir.core import Function
from fmatic.machine.target import Target


def reduce_strength(function: Function, target: Target) -> None:
    pass
