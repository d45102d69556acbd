"""Widening 16-bit floats. A conversion and the shuffle before it are often one instruction."""

from __future__ import annotations

from functools import lru_cache

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Op, Region, Value
from fmatic.ir.records import NamedTuple
from fmatic.ir.types import F32, Type, vector
from fmatic.machine.backend import CpuTarget
from fmatic.machine.cost import Work
from fmatic.machine.cpu import Kind
from fmatic.machine.patterns import produced_by
from fmatic.machine.target import Target


class Picked(NamedTuple):
    """Lanes of one vector or scalar, as a `shuffle` names them."""

    source: Value
    picks: tuple[int, ...]

    @property
    def parity(self) -> int | None:
        """0 for all the even lanes, and 1 for all the odd ones."""
        if self.source.type.lanes == 2 * len(self.picks):
            for parity in (0, 1):
                if all(pick in (-1, 2 * lane + parity) for lane, pick in enumerate(self.picks)):
                    return parity
        return None


def picked(value: Value) -> Picked:
    """Looks through a splat, or a shuffle that has one source."""
    if splat := produced_by(value, ops.SPLAT):
        return Picked(splat.operands[0], (0,) * value.type.lanes)
    shuffle = produced_by(value, ops.SHUFFLE)
    if shuffle and max(shuffle.attr) < shuffle.operands[0].type.lanes:
        return Picked(shuffle.operands[0], shuffle.attr)
    return Picked(value, tuple(range(value.type.lanes)))


def interleaving(lanes: int) -> tuple[int, ...]:
    """The picks that take from two vectors in turn."""
    return tuple([lane + side for lane in range(lanes) for side in (0, lanes)])


def is_widening(op: Op) -> bool:
    return (
        op.code is ops.FCONVERT and op.operands[0].type.bits == 16 and op.result.type.element is F32
    )


def before_widening(value: Value) -> Value | None:
    return value.op.operands[0] if value.op and is_widening(value.op) else None


@lru_cache(maxsize=512)
def widening_kinds(target: Target, loaded: Type, picks: tuple[int, ...]) -> tuple[Kind, ...]:
    """What it takes, beyond the load, to widen those lanes of a value in memory."""
    builder = Builder(Region())
    source = narrow = Value(loaded)
    if picks != tuple(range(loaded.lanes)):
        narrow = (
            builder.shuffle(source, source, picks)
            if loaded.lanes > 1
            else builder.splat(source, len(picks))
        )
    builder.convert(ops.FCONVERT, narrow, vector(F32, len(picks)))
    return _selected_kinds(target, builder.region.ops, source)


@lru_cache(maxsize=64)
def merging_work(target: Target, narrow: Type, picks: tuple[int, ...]) -> Work:
    """What rounding two vectors into one takes, less what it takes to round each by itself."""
    builder, work, wide = Builder(Region()), Work(), vector(F32, narrow.lanes)
    source = Value(wide)
    halves = [builder.convert(ops.FCONVERT, source, narrow) for _ in range(2)]
    builder.shuffle(halves[0], halves[1], picks)
    rounding, _, shuffle = builder.region.ops
    if not target.supports(rounding):
        work.add(target.kinds(shuffle), wide.size)
        return work
    work.add(_selected_kinds(target, builder.region.ops, source), wide.size)
    work.add(target.kinds(rounding), wide.size, -2)
    return work


def _selected_kinds(target: Target, block: list[Op], source: Value) -> tuple[Kind, ...]:
    """Of the instructions that the last result needs, but for what a load of `source` does."""
    assert isinstance(target, CpuTarget)
    selector = target.selector(())
    reg = selector.regs[source] = selector.fresh(source.type)
    for op in block:
        selector.select(op)
    needed, kinds = {selector.regs[block[-1].result]}, list[Kind]()
    for inst in reversed(selector.insts):
        if inst.result in needed:
            needed.update(inst.uses)
            kinds += () if inst.form.merged and reg in inst.uses else inst.form.kinds
    return tuple(kinds)


def widens_alternate_lanes(target: Target, element: Type, lanes: int) -> bool:
    """Whether one instruction gives the even lanes of a vector, and one the odd."""
    pairs = vector(element, 2 * lanes)
    if pairs.size > target.vector_sizes[-1]:
        return False
    return len(widening_kinds(target, pairs, tuple(range(0, pairs.lanes, 2)))) <= 1
