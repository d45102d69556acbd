"""The layout of an image on every CPU: code, then import cells, then the pool."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from fmatic.ir.core import Site
from fmatic.machine.code import FUNCTION_TABLE, MachineCode
from fmatic.machine.cpu import CACHE_LINE
from fmatic.machine.routine import Label

FUNCTION_ALIGNMENT = 64
LOOP_ALIGNMENT = 32

Destination = Label | bytes | str  # in the code, in the pool, or a function or its import cell


def pool_alignment(data: bytes) -> int:
    return min(1 << (len(data) - 1).bit_length(), CACHE_LINE)


class Sections:
    """A target encodes the code and notes its `offsets`, and then has the data appended."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)  # of the functions
        self.offsets: dict[Destination, int] = {}
        self.imports: list[str] = []
        self.pool: list[bytes] = []
        self.data = b""

    def append_data(self, image: bytearray, named: Iterable[Destination], filler: bytes) -> None:
        """Finds a place for each destination that is not in the code."""
        wanted = [d for d in dict.fromkeys(named) if d not in self.offsets]
        self.imports = [name for name in wanted if isinstance(name, str)]
        self.pool = sorted((d for d in wanted if isinstance(d, bytes)), key=pool_alignment)[::-1]
        if wanted:
            image += filler * (-len(image) % CACHE_LINE)
        cells: list[Destination] = [*self.imports, *self.pool]
        for destination in cells:
            data = destination if isinstance(destination, bytes) else bytes(8)
            image += bytes(-len(image) % pool_alignment(data))
            self.offsets[destination] = len(image)
            image += data

    def machine_code(self, sites: tuple[Site, ...], text: Callable[[], str]) -> MachineCode:
        entries = {name: self.offsets[name] for name in self.names}
        if FUNCTION_TABLE in self.offsets:
            entries[FUNCTION_TABLE] = self.offsets[FUNCTION_TABLE]
        imports = {name: self.offsets[name] for name in self.imports}
        return MachineCode(self.data, entries, imports, sites, text)
