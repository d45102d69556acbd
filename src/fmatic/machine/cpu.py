"""A CPU as data: what each kind of instruction occupies, and how fast memory is."""

from __future__ import annotations

from collections.abc import Mapping
from enum import IntEnum, auto

from fmatic.ir.records import entity, record

CACHE_LINE = 64  # bytes
SHUFFLE_BLOCK = 16  # bytes of a vector, within which shuffles are cheapest


class Kind(IntEnum):
    """Instructions that cost the same. A memory operand is a `LOAD` that takes no issue slot."""

    FMA = auto()  # and multiplication
    PAIR_DOT = auto()  # two bf16 products in each lane; only where the CPU has it
    FADD = auto()  # and comparison, minimum, maximum
    DIVIDE = auto()
    SQRT = auto()
    CONVERT = auto()  # and rounding
    LOGIC = auto()  # vector bit operations, integer addition, blends
    BLEND = auto()  # by a mask in a vector register, on x86
    SHIFT = auto()
    VECTOR_MULTIPLY = auto()  # of integers
    SHUFFLE = auto()  # within each 128 bits
    PERMUTE = auto()  # across them
    PERMUTE_TWO = auto()  # across them, from two sources
    INSERT = auto()  # of half a vector from memory; as `LOGIC` unless a table says otherwise
    # Two extra steps of other instructions, which are free unless a table says otherwise:
    SPREAD = auto()  # across 128 bits, in a load that repeats a block, or a conversion of halves
    CLEAR = auto()  # the lanes that a masked load leaves out
    MASK = auto()  # on mask registers
    TRANSFER = auto()  # between register files
    MOVE = auto()  # a copy or a zeroing, done at renaming
    LOAD = auto()  # into a vector register, broadcasts included
    MASKED_LOAD = auto()
    GATHER_LANE = auto()
    STORE = auto()
    MASKED_STORE = auto()
    SCATTER_LANE = auto()
    SPLIT_STORE = auto()  # what one adds that crosses a line; by default a store of up to 256 bits
    EVICTION = auto()  # of a written line from the first cache; free by default
    INTEGER = auto()
    INTEGER_MULTIPLY = auto()
    INTEGER_DIVIDE = auto()
    INTEGER_LOAD = auto()
    INTEGER_STORE = auto()
    BRANCH = auto()


@record
class Timing:
    """An instruction takes any one of `ports`, a letter each, for `cycles`."""

    ports: str
    latency: float
    cycles: float = 1.0
    slots: float = 1  # of the issue width


@record
class Level:
    """A level of the memory hierarchy, as one core sees it."""

    name: str
    capacity: int
    bytes_per_cycle: float


@record
class Sharing:
    """How well a core's resources work side by side. These are fitted to timed plans."""

    norm: float = 4.2  # of their bounds; at this, two equal ones take 1.18 times as long as one
    # A CPU picks an instruction's port early, with little knowledge. So one that has a choice still
    # takes this much of an even share of a port that others need more; less if it has all their
    # ports and more to choose from.
    misrouted: tuple[float, float] = (0.65, 0.15)
    transposing: float = 0.0  # cycles for which a transposition's permute holds up the FMAs


@entity
class Cpu:
    name: str
    features: frozenset[str]
    issue_width: int
    # For each kind and operand size in bytes; scalars and narrower vectors count as 16.
    timings: Mapping[tuple[Kind, int], Timing]
    levels: tuple[Level, ...]  # nearest first; the last is main memory
    window: int  # instructions in flight, among which independent chains overlap
    sharing: Sharing = Sharing()
    misprediction: int = 16  # cycles that a branch loses when it goes the other way
    streams: int = 32  # that its prefetcher follows side by side
    strip: int = 8  # rows that it fetches side by side as fast as one long row
    crowding: int = 2 << 10  # bytes; rows a multiple of it apart share two sets of the first cache

    @property
    def last_cache(self) -> Level:
        """What does not fit in this comes from memory."""
        return self.levels[-2]

    def timing(self, kind: Kind, size: int = 16) -> Timing:
        return self.timings[kind, max(size, 16)]
