"""A compiled module, ready to map into memory or to print."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from fmatic.ir.core import Site
from fmatic.ir.records import record

# An entry of code for Windows that is no function: the table of them, which ends the image.
FUNCTION_TABLE = "fmatic.function_table"


@record
class MachineCode:
    """Position-independent code and its constants, to be placed at the start of a page."""

    image: bytes
    entries: Mapping[str, int]  # where each function starts
    imports: Mapping[str, int]  # where the loader writes each outside symbol's 8-byte address
    sites: tuple[Site, ...]  # a failed check's status is its place here, counted from 1
    assembly: Callable[[], str]  # printing costs more than encoding, so it waits to be asked
    largest_frame: int = 0  # bytes of stack that any one function takes, beside saved registers
    schedule: str = ""  # the steps that the planner took; the cache does not keep them
