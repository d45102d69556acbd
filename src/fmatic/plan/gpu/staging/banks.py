"""Prices a step's memory accesses, for one way of sharing its loops among an item's threads."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from math import gcd, prod
from typing import NamedTuple

from fmatic.analysis.dependence import Dependences
from fmatic.analysis.nesting import index_of
from fmatic.ir import ops
from fmatic.ir.core import Op, Value, known_int
from fmatic.machine.gpu import BANKS, MOST_LANES, ROW, SECTOR, WARP, WIDEST, WORD
from fmatic.plan.gpu.staging.arrays import lattice
from fmatic.plan.gpu.steps import Step, between

_FAR = 1 << 20  # stands for a stride that is known only at run time
_MOST_OFFSETS = 4096
_SAMPLED_WARPS = 3

Axes = tuple[tuple[int, int], ...]  # the count and the stride of each loop, outermost first


class Pitch(NamedTuple):
    """Items of `size` bytes lie in shared memory with `padding` after every `group` of them.

    Or else the padding is after every `row` bytes, and a `gap` follows each item.
    """

    size: int
    padding: int = 0
    group: int = 1
    row: int = 0
    gap: int = 0

    @property
    def whole(self) -> int:
        """The bytes of an item with the padding inside it."""
        return self.padded(self.size) + self.gap

    def padded(self, size: int) -> int:
        return size + -(-size // self.row) * self.padding if self.row else size

    def start(self, item: int) -> int:
        return item * self.whole + (0 if self.row else item // self.group * self.padding)

    @property
    def copy_conflicts(self) -> float:
        """For one item. Padding in the middle of a row of banks makes a wide copy take it twice."""
        inside = self.padding and not self.row and self.group * self.size % ROW
        return 1 - gcd(ROW, self.size) / ROW if inside else 0.0


class Pattern(NamedTuple):
    """Accesses to one array that move alike from thread to thread."""

    root: Value
    size: int
    across: Axes  # the loops that threads share
    offsets: frozenset[int]  # that one thread touches
    is_reused: bool  # so that the values wait in registers

    def cycles(self, pitch: Pitch | None) -> float:
        """For one item, in shared memory; or with no pitch, in global memory."""
        threads = prod(count for count, _ in self.across)
        if pitch is None:
            sectors = {
                address // SECTOR for address in _addresses(self.across, Pitch(_FAR), range(WARP))
            }
            return len(self.offsets) * len(sectors) * threads / WARP
        width = gcd(
            WIDEST, MOST_LANES * self.size, pitch.size, pitch.padding, *(s for _, s in self.across)
        )
        while width > self.size and len({o // width for o in self.offsets}) * width > (
            len(self.offsets) * self.size
        ):
            width //= 2
        width = max(width, self.size)
        accesses = len(self.offsets) * self.size / width
        return accesses * _passes(self.across, pitch, width) * threads / WARP


def patterns(step: Step, shared: Sequence[Op], analysis: Dependences) -> list[Pattern]:
    """`shared` are the loops of the step's band that go across threads."""
    run = [*between(step.band), *step.body]
    run += [inner for op in run for region in op.regions for inner in region.walk()]
    own = [op for op in (*step.band, *run) if op.code is ops.FOR and op not in shared]
    offsets: dict[tuple[Value, int, Axes, bool], set[int]] = {}
    visits = Counter[tuple[Value, int, Axes, bool]]()
    for footprint in analysis.footprints(op for op in run if op in analysis.nesting.parent):
        loops = [loop for loop in own if analysis.nesting.encloses(loop, footprint.op)]
        steps = [footprint.distance.split(index_of(loop))[0] for loop in (*shared, *loops)]
        axes = [
            (known_int(loop.operands[0]) or 1, _FAR if step.terms else step.offset)
            for loop, step in zip((*shared, *loops), steps, strict=True)
        ]
        moving = [axis for axis in axes[len(shared) :] if axis[1]]
        if prod(count for count, _ in moving) > _MOST_OFFSETS:
            moving = [(_MOST_OFFSETS, _FAR)]
        key = (
            footprint.root,
            footprint.type.element.size,
            tuple(axes[: len(shared)]),
            footprint.writes,
        )
        offsets.setdefault(key, set()).update(lattice(footprint.distance.offset, moving))
        visits[key] += prod(count for count, _ in axes[len(shared) :])
    return [
        Pattern(*key[:3], frozenset(found), visits[key] > len(found))
        for key, found in offsets.items()
    ]


def best_pitch(accesses: Collection[Pattern], pitches: Sequence[Pitch]) -> Pitch:
    return min(pitches, key=lambda p: p.copy_conflicts + sum(x.cycles(p) for x in accesses))


@lru_cache(maxsize=1024)
def _passes(across: Axes, pitch: Pitch, width: int) -> float:
    """The cycles in which the banks serve a warp. They take a row's worth of lanes at a time."""
    lanes, total = min(WARP, ROW // width), 0
    for first in range(0, _SAMPLED_WARPS * WARP, lanes):
        words = {a // WORD for a in _addresses(across, pitch, range(first, first + lanes))}
        total += max(Counter(word % BANKS for word in words).values())
    return total / _SAMPLED_WARPS


def _addresses(across: Axes, pitch: Pitch, threads: range) -> list[int]:
    found = []
    for number in threads:
        address = 0
        for count, stride in reversed(across):
            number, index = divmod(number, count)
            address += index * stride
        address += address // pitch.row * pitch.padding if pitch.row else 0
        found.append(address + pitch.start(number))
    return found
