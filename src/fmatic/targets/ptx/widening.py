"""Finds the accesses to shared memory that one wide instruction can make.

A wide load is made at the first of its parts, and a wide store at the last. So all the loads of an
array must come before all its stores, in a run that no barrier or branch interrupts.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from math import gcd

from fmatic.analysis.linear import Forms
from fmatic.ir import ops
from fmatic.ir.core import Op, Value
from fmatic.machine.gpu import MOST_LANES, WIDEST

_LONGEST_WAIT = 64  # in accesses to the same array


def wide_accesses(run: Sequence[Op], shared: Collection[Value], forms: Forms) -> dict[Op, list[Op]]:
    """For each access that is merged: all the parts by address if it makes them, or else none."""
    merged: dict[Op, list[Op]] = {}
    for _, straight in groupby(run, lambda op: bool(op.regions) or op.code is ops.CALL):
        by_root: defaultdict[Value, list[Op]] = defaultdict(list)
        for op in straight:
            if op.code.effect in (ops.Effect.READ, ops.Effect.WRITE):
                by_root[forms.pointer(op.operands[0]).root].append(op)
        is_traceable = all(root.op is None or root.op.code is ops.BUFFER for root in by_root)
        for root, accesses in by_root.items():
            stores = [not op.results for op in accesses]
            if root in shared and is_traceable and stores == sorted(stores):
                order = {op: place for place, op in enumerate(accesses)}
                for parts in _groups(order, forms):
                    pick = max if parts[0].code is ops.STORE else min
                    maker = pick(parts, key=order.__getitem__)
                    merged |= {op: parts if op is maker else [] for op in parts}
    return merged


def _groups(accesses: Mapping[Op, int], forms: Forms) -> Iterator[list[Op]]:
    """`accesses` gives the place of each in the run."""
    rows: defaultdict[tuple[Value, int, bool], dict[int, Op]] = defaultdict(dict)
    for op in accesses:
        type = op.moved.type
        if type.lanes == 1 and op.code in (ops.LOAD, ops.STORE):
            rows[op.operands[0], type.size, op.code is ops.STORE][op.attr.offset] = op
    stores = sum(not op.results for op in accesses)
    for (pointer, size, is_store), row in rows.items():
        if is_store and len(row) < stores:
            continue  # another store may overlap one of these
        distance = forms.pointer(pointer).distance
        width = gcd(WIDEST, MOST_LANES * size, distance.offset, *distance.terms.values())
        while width > size:
            for start in [offset for offset in row if offset % width == 0]:
                offsets = range(start, start + width, size)
                places = [accesses[row[offset]] for offset in offsets if offset in row]
                if len(places) == len(offsets) and not _wraps_far(places):
                    yield [row.pop(offset) for offset in offsets]
            width //= 2


def _wraps_far(places: Sequence[int]) -> bool:
    """As do the end of one row and the start of the next, in a matrix that is read by columns. The
    end of every row would then fill registers from first to last."""
    return any(earlier - later > _LONGEST_WAIT for earlier, later in pairwise(places))
