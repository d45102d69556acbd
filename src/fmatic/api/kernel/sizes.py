"""Which of a kernel's small sizes are compiled in, and which become run-time values.

No bit of a result may depend on that, where it depends on earlier calls. So sizes that keep
changing turn into run-time values only in a program that rounds alike either way.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from fmatic.analysis.work import work_of
from fmatic.ir import ops
from fmatic.ir.signature import Program
from fmatic.runtime.jit.layout import SMALL_EXTENT, Layout, Varying

_MOST_SPECIAL = 3  # layouts of one family, before its changing sizes become run-time values
_CHANGING = range(2, 1025)  # one code serves these; longer ones have their usual classes
_SHORT_VECTOR = range(5, SMALL_EXTENT + 1)

Shapes = Sequence[tuple[int, ...]]  # of the arrays, and `(n,)` for each integer that sets a size


class History:
    """Of the calls of one family: those that differ only in their sizes and strides."""

    def __init__(self, shapes: Shapes) -> None:
        self.first = shapes
        self.special: set[Hashable] = set()
        self.changed: list[set[int]] = [set() for _ in shapes]
        self.refused: set[Hashable] = set()  # layouts that the kernel needs more constants for

    def changing(self, shapes: Shapes, usual: Layout) -> Varying | None:
        """Notes a call, and gives the axes that have changed if its layout is one too many."""
        for axes, first, shape in zip(self.changed, self.first, shapes, strict=True):
            axes.update(axis for axis, extent in enumerate(shape) if extent != first[axis])
        if len(self.special) < _MOST_SPECIAL:
            self.special.add(usual.key)
        return None if usual.key in self.special else Varying(self.changed, _CHANGING)


def short_vectors(shapes: Shapes) -> Varying | None:
    """For a program whose rounding depends on its sizes, which must choose by the call alone.

    The length of a short vector seldom stays the same, and gains little by being compiled in.
    """
    extents = [extent for shape in shapes for extent in shape]
    if all(len(shape) <= 1 for shape in shapes) and max(extents, default=0) in _SHORT_VECTOR:
        return Varying([{0}] * len(shapes), _SHORT_VECTOR)
    return None


def is_brief(program: Program) -> bool:
    """Whether its arrays alone set its length. Else even short ones may repay being compiled in."""
    loops = (op for function in program.module.functions.values() for op in function.body.walk())
    return not work_of(program).counts and all(op.code is not ops.LOOP for op in loops)
