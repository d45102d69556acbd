"""Lowers checks, multiple results and large buffers to what a C function can do."""

from fmatic.ir.core import Module


def lower_convention(module: Module) -> None:
    pass
