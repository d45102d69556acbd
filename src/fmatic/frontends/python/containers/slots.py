"""How a list that changes, or a set, crosses a place where paths meet."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from fmatic.frontends.python.containers.growing import Growing, common_contents
from fmatic.frontends.python.syntax.slots import Arrival, Slot
from fmatic.frontends.python.values import blocks
from fmatic.ir.core import Value
from fmatic.ir.errors import CompileError
from fmatic.ir.types import PTR

if TYPE_CHECKING:
    from fmatic.frontends.python.syntax.merges import Merge


class ContainerSlot(Slot):
    """One that nothing else holds moves to the slot's own block. Any other passes its header.

    That would not do for one that a loop makes, since the next round makes another in its block.
    """

    def __init__(self, merge: Merge, name: str, arrivals: Sequence[Arrival]) -> None:
        self.merge = merge
        found = [value for value, _ in arrivals if isinstance(value, Growing)]
        self.kind = found[0].kind
        self.contents = common_contents(merge.e, [value.contents for value in found])
        self.homes = frozenset().union(*(value.block.homes for value in found))
        pairs = zip(found, arrivals, strict=True)
        is_shared = any(merge.is_held_twice(x.block, path.variables) for x, path in pairs)
        if is_shared and merge.is_loop and max(self.homes) > merge.serial:
            raise CompileError(
                f"{name} goes round this loop, and on some path another variable holds it too",
                advice="Give one of the two a `.copy()`.",
            )
        self.home = None if is_shared else blocks.new_block(merge.e)
        self.types = [PTR] * is_shared
        self.form = self.kind, self.contents.places, self.homes if is_shared else None

    def pack(self, value: object) -> Sequence[Value]:
        assert isinstance(value, Growing)
        if self.home is None:
            return [value.block.header]
        self.merge.moves.append((value.block, self.home))
        return []

    def absent(self) -> Sequence[Value]:
        return [blocks.new_block(self.merge.e).header for _ in self.types]

    def unpack(self, values: Iterator[Value]) -> object:
        return Growing(
            self.kind, self.home or blocks.Block(next(values), self.homes), self.contents
        )
