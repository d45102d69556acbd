"""Gives a few lanes of a warp to each item that is worked on in place, as a factorisation is.

    for k in range(n):                # every lane runs this loop,
        for i in range(k + 1, n):     # and takes one iteration of this one
            f = m[i, k] / m[k, k]
            for j in range(k + 1, n):
                m[i, j] -= f * m[k, j]

The item's temporaries lie in shared memory, or a column in each lane's registers.
No sum changes its order, so no bit changes.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from fmatic.analysis.dependence import Dependences
from fmatic.analysis.linear import Linear, atom
from fmatic.analysis.nesting import index_of, walk
from fmatic.ir import ops
from fmatic.ir.core import Op, Value, known_int
from fmatic.machine.gpu import ROW, WARP
from fmatic.plan.gpu.groups import Group
from fmatic.plan.gpu.spreading import accesses_in, can_spread, free_sums, stride
from fmatic.plan.gpu.staging.banks import Pitch
from fmatic.plan.gpu.staging.padding import can_pad

FEWEST_LANES = 4
_UNIT = 8  # bytes of the widest element
_THREAD_TEMPORARIES = 640  # bytes that a lone thread can keep in registers while it works on them
_SMALL_TEMPORARY = 64
_WARP_BYTES = 21 << 10  # of shared memory, which leaves room for nearly a dozen warps
_MOST_COLUMNS = 16  # of an item whose loops are still all unrolled


def is_large(band: Sequence[Op]) -> bool:
    buffers = (op for op in band[-1].regions[0].walk() if op.code is ops.BUFFER)
    return sum(known_int(op.operands[0]) or 0 for op in buffers) > _THREAD_TEMPORARIES


def works_in_place(band: Sequence[Op], analysis: Dependences) -> bool:
    """Whether some of an item's parallel loops lie in a loop that is not parallel."""
    body = band[-1].regions[0].ops
    around = (x for loop in _spread(body, analysis) for x in analysis.nesting.around(loop))
    inner = {x for x in around if x.code in (ops.FOR, ops.LOOP) and x not in band}
    return any(op.code is ops.LOOP or not can_spread(op, analysis) for op in inner)


def share_item(band: tuple[Op, ...], analysis: Dependences, lanes: int = 0) -> Group | None:
    """None where shared memory cannot hold the items of one warp."""
    spread = list(_spread(band[-1].regions[0].ops, analysis))
    longest = max((known_int(loop.operands[0]) or 0 for loop in spread), default=0)
    if lanes:
        return _shared(band, spread, lanes, analysis)
    lanes = min(WARP, max(FEWEST_LANES, 1 << (longest - 1).bit_length()))
    # Fewer lanes take several turns. That pays if fewer stand idle, and enough warps still fit.
    for fewer in (FEWEST_LANES, 2 * FEWEST_LANES):
        if -longest % fewer < -longest % lanes:
            group = _shared(band, spread, fewer, analysis)
            if group and group.fits(WARP, _WARP_BYTES):
                return group
    return _shared(band, spread, lanes, analysis)


def _shared(
    band: tuple[Op, ...], spread: Sequence[Op], lanes: int, analysis: Dependences
) -> Group | None:
    body = band[-1].regions[0].ops
    written = {f.root for f in accesses_in(spread, analysis) if f.writes}
    staged, columns = [], []
    for op in walk(body):
        if op.code is ops.BUFFER and not any(analysis.nesting.encloses(x, op) for x in spread):
            size = known_int(op.operands[0])
            if size is None or not _is_only_accessed(op.result, body, analysis):
                return None
            if shape := _as_columns(op.result, band, spread, lanes, analysis):
                columns.append((op, *shape))
            elif op.result in written or size > _SMALL_TEMPORARY:
                staged.append((op.result, _pitch(op.result, size, band, spread, lanes, analysis)))
    group = Group(band, frozenset(spread), lanes, staged=tuple(staged), columns=tuple(columns))
    return group if spread and group.fits(WARP) else None


def _spread(run: Iterable[Op], analysis: Dependences) -> Iterator[Op]:
    """The outermost parallel loops; but of a plain nest the innermost, which runs along a row."""
    for op in run:
        inside = [x for region in op.regions for x in region.ops[:-1]]
        if op.code is ops.FOR and _is_exact(op, analysis):
            effects = [x for x in inside if x.code.effect is not ops.Effect.PURE]
            is_nest = len(effects) == 1 and effects[0].code is ops.FOR and not op.results
            if not (is_nest and _is_exact(effects[0], analysis)):
                yield op
                continue
        yield from _spread(inside, analysis)


def _is_exact(loop: Op, analysis: Dependences) -> bool:
    """Whether lanes can share it and give the same bits, and it has enough for them to do."""
    rounds = any(each.combine in (ops.FADD, ops.FMUL) for each in free_sums(loop) or ())
    is_long = (known_int(loop.operands[0]) or FEWEST_LANES) >= FEWEST_LANES
    return is_long and not rounds and can_spread(loop, analysis)


def _is_only_accessed(buffer: Value, body: Sequence[Op], analysis: Dependences) -> bool:
    """Or else a pointer to it is chosen or carried, and cannot be followed to a copy."""
    followed = (ops.ELEMENT, ops.OFFSET, ops.LOAD, ops.STORE)
    return not any(
        analysis.forms.pointer(value).root is buffer
        for op in walk(body)
        for value in op.operands[op.code in followed :]
        if value.type is buffer.type
    )


def _as_columns(
    root: Value, band: Sequence[Op], spread: Sequence[Op], lanes: int, analysis: Dependences
) -> tuple[int, int] | None:
    """The bytes of a row and of an element, if only lane `j` ever touches column `j`."""
    loops = {f: loop for loop in spread for f in accesses_in([loop], analysis)}
    everywhere = [f for f in accesses_in(band[-1:], analysis) if f.root is root]
    shapes = set()
    for footprint in everywhere:
        loop, size = loops.get(footprint), footprint.size
        count = (known_int(loop.operands[0]) or 0) if loop else 0
        if not (loop and 1 < count <= min(lanes, _MOST_COLUMNS)):
            return None
        rest = footprint.distance - atom(index_of(loop)).scaled(size)
        if any(number % (count * size) for number in (rest.offset, *rest.terms.values())):
            return None
        shapes.add((count * size, size))
    # A row that is chosen at run time would put the column in memory.
    is_unrolled = all(x in analysis.nesting.loops for f in everywhere for x in f.distance.atoms())
    has_while = any(op.code is ops.LOOP for op in band[-1].regions[0].walk())
    return shapes.pop() if len(shapes) == 1 and is_unrolled and not has_while else None


def _pitch(
    root: Value,
    size: int,
    band: Sequence[Op],
    spread: Sequence[Op],
    lanes: int,
    analysis: Dependences,
) -> Pitch:
    """An odd number of elements from row to row, and each group of a warp in banks of its own."""
    steps = [
        (f, stride(f, x)) for x in spread for f in accesses_in([x], analysis) if f.root is root
    ]
    row, unit = min(
        ((abs(s.offset), f.size) for f, s in steps if abs(s.offset) > f.size), default=(0, 0)
    )
    everywhere = [f for f in accesses_in(band[-1:], analysis) if f.root is root]
    unit = max((f.size for f in everywhere), default=unit)
    is_padded = row and not row % (2 * unit) and can_pad(everywhere, Linear(), row, analysis)
    pitch = Pitch(size, unit, row=row) if is_padded else Pitch(size)
    wanted = lanes * _UNIT % ROW or _UNIT
    return pitch._replace(gap=(wanted - pitch.whole) % (ROW if size >= ROW else _UNIT))
