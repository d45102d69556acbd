"""Machine instructions over virtual registers, for any CPU.

The code stays in SSA form throughout: allocation only adds a *place* to each use and result. A
place numbers the physical registers of all banks in one row, so a set of them is a bit mask.

Condition flags never live from one instruction to the next. A comparison and the branch or
conditional move that reads it are one instruction here, however many the target encodes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from fmatic.ir.core import Op
from fmatic.machine.cpu import Kind

INTEGER, VECTOR, MASK = BANKS = range(3)
BANK_SIZE = 32
NOWHERE = -1

# What an instruction means to the scheduler.
PURE, READS, ORDERED = range(3)


def places_of(bank: int, numbers: Sequence[int]) -> tuple[int, ...]:
    return tuple(bank * BANK_SIZE + number for number in numbers)


def mask_of(places: Sequence[int]) -> int:
    return sum({1 << place for place in places})


class Slot:
    """Bytes of the stack frame. `offset` counts from the stack pointer, once the frame is laid out.

    An incoming slot lies in the caller's frame, and counts from the first stack argument.
    """

    __slots__ = ("incoming", "offset", "size")

    def __init__(self, size: int, offset: int = 0, *, incoming: bool = False) -> None:
        self.size = size
        self.offset = offset
        self.incoming = incoming


class Reg:
    """A virtual register, of which `size` bytes are worth keeping.

    `home` is an instruction that makes the value again. A `constant` has a home and no definition:
    the allocator makes it wherever it is wanted.
    """

    __slots__ = ("bank", "bit", "constant", "home", "leader", "size", "slot", "wish")

    def __init__(self, bank: int, size: int, home: Inst | None = None) -> None:
        self.bank = bank
        self.size = size
        self.home = home
        self.constant = home is not None
        self.slot: Slot | None = None
        self.leader: Reg | None = None  # the block parameter that this flows into
        self.bit = 0  # its position in a `RegSet`, from 1, once it has been in one
        self.wish = 0  # places that would save a copy


class Address:
    """base + index * scale + offset. A base of bytes lies in the pool; a string is a symbol."""

    __slots__ = ("base", "index", "offset", "registers", "scale")

    def __init__(
        self,
        base: Reg | Slot | bytes | str,
        offset: int = 0,
        index: Reg | None = None,
        scale: int = 1,
    ) -> None:
        self.base = base
        self.offset = offset
        self.index = index
        self.scale = scale
        registers = [base] if type(base) is Reg else []
        self.registers: list[Reg] = [*registers, index] if index else registers


class Form:
    """What the shared passes know of an opcode. A target adds how it is encoded.

    Operands are numbered as they stand before any is folded. Every pair of a tie and a different
    foldable operand must have an encoding.
    """

    def __init__(
        self, name: str, kinds: tuple[Kind, ...] = (), size: int = 16, effect: int = PURE
    ) -> None:
        self.name = name
        self.kinds = kinds
        self.size = size  # bytes of its widest vector, which sets its cost
        self.effect = effect
        self.result: tuple[int, int] | None = None  # bank and size
        self.ties: tuple[int, ...] = ()  # the result overwrites one of these, the first by choice
        self.reads: Mapping[int, int] = {}  # operands that may be memory, and the bytes read then
        self.broadcast = 0  # bytes of an element that such an operand may repeat
        self.folded_kinds = kinds  # with a memory operand, the load itself aside
        self.merged: tuple[Form, int] | None = None  # a load that does this, and of how many bytes
        self.width = 0  # of a plain load: the bytes that it reads
        self.spreads = False  # and whether it repeats them across the register
        self.lane_operand = NOWHERE  # is read from just the lane that the immediate names
        self.lane_size = 0
        # How many neighbouring registers it writes, from its result on. With no result, it wants
        # that many of its first operands in such registers.
        self.run = 0

    def __repr__(self) -> str:
        return self.name

    def takes(self, operand: int, load: Form) -> bool:
        """Whether the operand can be the very access that `load` makes."""
        width = self.reads.get(operand)
        return width == load.width or bool(width and load.spreads and self.broadcast == load.width)


JUMP = Form("jump", (Kind.BRANCH,), effect=ORDERED)
RETURN = Form("return", (Kind.BRANCH,), effect=ORDERED)
TRAP = Form("trap", effect=ORDERED)
# No code. Straight after a run is written, it names the register `immediate` places past its use.
MEMBER = Form("member")


class Fixed:
    """The places that an instruction demands for its uses and result, and those that it ruins."""

    __slots__ = ("clobbers", "result", "uses", "vector_bytes")

    def __init__(self, uses: Sequence[int], result: int = NOWHERE, clobbers: int = 0) -> None:
        self.uses = uses
        self.result = result
        self.clobbers = clobbers
        self.vector_bytes = 1 << 16  # how much it leaves intact of the other vector registers


class Inst:
    """`uses` holds the register operands, then the address's registers. `op` is its origin."""

    # Few instructions have any of these.
    fixed: Fixed | None = None
    condition = ""  # of a branch, in the target's words
    folded = NOWHERE  # the operand that `address` stands for
    spread = False  # and whether it is broadcast
    reloaded: Reg | None = None  # the value there, if the allocator folded it
    sequel: Sequence[Inst] = ()  # with their places set; nothing may come before them

    def __init__(
        self,
        form: Form,
        result: Reg | None = None,
        uses: Sequence[Reg] = (),
        address: Address | None = None,
        immediate: int = 0,
        op: Op | None = None,
    ) -> None:
        self.form = form
        self.result = result
        self.uses = [*uses, *address.registers] if address else list(uses)
        self.address = address
        self.immediate = immediate
        self.op = op
        self.places: list[int] = []  # of `uses`
        self.place = NOWHERE  # of `result`

    def fold(self, operand: int, address: Address, *, spread: bool = False) -> None:
        del self.uses[operand]
        self.uses += address.registers
        self.address = address
        self.folded = operand
        self.spread = spread

    def ties(self) -> Sequence[int]:
        """The form's ties, as positions in `uses`."""
        folded = self.folded
        if folded == NOWHERE:
            return self.form.ties
        return [tie - (tie > folded) for tie in self.form.ties if tie != folded]

    def sole_operand(self, reg: Reg) -> int:
        """Which operand `reg` is, if it is just one and there is room for an address."""
        if self.address is None and self.uses.count(reg) == 1:
            return self.uses.index(reg)
        return NOWHERE


class Transfer(Inst):
    """A copy, spill or reload that the allocator adds. It moves a value and defines none."""
