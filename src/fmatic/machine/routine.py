"""A function as blocks of machine instructions.

Blocks stand in source order, so each follows its dominators, a loop's blocks lie together, and
the only edges that run backwards lead to a loop's header.
"""

from __future__ import annotations

from collections.abc import Iterator

from fmatic.ir.core import Op
from fmatic.machine.instructions import BANKS, Inst, Reg, Slot


class RegSet:
    """A row of bits for each bank, so that many values across many blocks take little time."""

    __slots__ = ("_rows",)

    def __init__(self) -> None:
        self._rows = [0] * len(BANKS)

    def __contains__(self, reg: Reg) -> bool:
        return bool(self._rows[reg.bank] >> reg.bit & 1)

    def add(self, reg: Reg, numbers: Iterator[int]) -> None:
        reg.bit = reg.bit or next(numbers) + 1
        self._rows[reg.bank] |= 1 << reg.bit

    def remove(self, reg: Reg) -> None:
        self._rows[reg.bank] &= ~(1 << reg.bit)

    def include(self, other: RegSet) -> None:
        self._rows = [mine | theirs for mine, theirs in zip(self._rows, other._rows, strict=True)]

    def count(self, bank: int) -> int:
        return self._rows[bank].bit_count()


class Label:
    """A point in the final code."""

    def __init__(self, *, hot: bool = False) -> None:
        self.hot = hot  # starts an innermost loop, and is worth aligning


class Branch:
    """Goes to `label`: always, or by the condition of `test`, which it runs first."""

    def __init__(self, label: Label, test: Inst | None = None, *, negated: bool = False) -> None:
        self.label = label
        self.test = test
        self.negated = negated


class Edge:
    """Gives `arguments` to the target's parameters. `moves` is what that takes, once allocated."""

    def __init__(self, source: Block, target: Block, arguments: list[Reg]) -> None:
        self.source = source
        self.target = target
        self.arguments = arguments
        self.moves: list[Inst] = []
        source.exits.append(self)
        target.entries.append(self)


class Block:
    """The last instruction takes an exit. Of two, it takes the first if its condition holds."""

    def __init__(self, params: list[Reg] | None = None) -> None:
        self.params = params or []
        self.insts: list[Inst] = []
        self.entries: list[Edge] = []
        self.exits: list[Edge] = []
        self.loop: MachineLoop | None = None  # the innermost
        self.cold = False
        self.live_in = RegSet()  # without the parameters; a constant is never live
        self.live_out: set[Reg] = set()  # only those that the block itself defines or uses
        self.passing = [0] * len(BANKS)  # how many others are live at its end
        self.deadlines: dict[Op | None, Inst] = {}  # for a read, the next write that may alias it
        self.places: dict[Reg, int] = {}  # what is in registers on entry, once allocated

    @property
    def is_header(self) -> bool:
        return self.loop is not None and self is self.loop.blocks[0]

    def loops(self) -> Iterator[MachineLoop]:
        """Those that hold this block, from the inside out."""
        loop = self.loop
        while loop:
            yield loop
            loop = loop.parent


class MachineLoop:
    """`blocks` starts with the header, and includes those of inner loops."""

    def __init__(self, op: Op, parent: MachineLoop | None) -> None:
        self.op = op
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.blocks: list[Block] = []
        self.innermost = True
        self.calls = False  # outside its cold blocks


class Routine:
    """The frame holds, upwards from the stack pointer: outgoing arguments, spills, buffers."""

    def __init__(self, name: str, *, exported: bool) -> None:
        self.name = name
        self.exported = exported
        self.blocks: list[Block] = []
        self.loops: list[MachineLoop] = []  # each before those inside it
        self.arrivals: dict[Reg, int] = {}  # the parameters that come in registers
        self.outgoing = Slot(0)
        self.buffers = Slot(0)
        self.calls = False
        self.shares_slots = True  # between spills whose lifetimes are apart
        self.reads_stack_arguments = False
        self.touched = 0  # the places that it writes
        self.frame_size = 0  # a multiple of the alignment
        self.frame_alignment = 16
        self.listing: list[Inst | Label | Branch] = []  # the final order
