"""A function as blocks of machine instructions.

Blocks stand in source order, so each follows its dominators, a loop's blocks lie together, and
the only edges that run backwards lead to a loop's header.
"""

from __future__ import annotations

from collections.abc import Iterator

from fmatic.ir.core import Op
from fmatic.machine.instructions import Inst, Reg, Slot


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
        self.live_in: set[Reg] = set()  # neither holds constants, nor this the parameters
        self.live_out: set[Reg] = set()
        self.deadlines: dict[Op | None, Inst] = {}  # for a read, the next write that may alias it
        self.places: dict[Reg, int] = {}  # what is in registers on entry, once allocated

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
        self.reads_stack_arguments = False
        self.touched = 0  # the places that it writes
        self.frame_size = 0  # a multiple of the alignment
        self.frame_alignment = 16
        self.listing: list[Inst | Label | Branch] = []  # the final order
