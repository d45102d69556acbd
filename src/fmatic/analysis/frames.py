"""Which of a function's buffers fit in its stack frame, and which must come from the heap."""

from __future__ import annotations

from collections.abc import Iterable

from fmatic.ir.core import Function, Op, known_int
from fmatic.ir.ops import BUFFER_ALIGNMENT

STACK_BUDGET = 32 * 1024  # for one function's buffers, so that it runs on a small thread's stack
LARGE_FRAME = 4 << 20  # the same with `Function.large_frame`: half of a usual stack
HOPELESS_SIZE = 1 << 62  # stands for any larger or negative size, so that padding cannot wrap


def beyond_the_stack(buffers: Iterable[Op], function: Function) -> list[Op]:
    """The smallest buffers stay in the frame, as many as fit."""

    def size(buffer: Op) -> int:
        known = known_int(buffer.operands[0])
        return HOPELESS_SIZE if known is None or known < 0 else known + -known % BUFFER_ALIGNMENT

    ordered, room = sorted(buffers, key=size), LARGE_FRAME if function.large_frame else STACK_BUDGET
    for position, buffer in enumerate(ordered):
        room -= size(buffer)
        if room < 0:
            return ordered[position:]
    return []
