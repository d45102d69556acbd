"""Questions about the structure of a loop, which need no analysis."""

from __future__ import annotations

from collections.abc import Iterable

from fmatic.analysis.dependence import is_opaque
from fmatic.analysis.nesting import walk
from fmatic.ir import ops
from fmatic.ir.core import Op, Region
from fmatic.ir.ops import Effect

WORTH_A_LOOP = 8  # float operations whose vectorising pays for one more pass over the data
_LONGEST_FORMULA = 32  # operations from an address back to its indices


def is_loop(op: Op) -> bool:
    return op.code is ops.FOR or op.code is ops.LOOP


def has_loops(region: Region) -> bool:
    return any(map(is_loop, region.walk()))


def size(run: Iterable[Op]) -> int:
    return sum(1 for _ in walk(run))


def float_work(run: Iterable[Op]) -> int:
    """The float operations in `run`, with each slow one worth a loop by itself."""
    return sum(
        WORTH_A_LOOP if op.code in ops.SLOW else op.code.typing[-1] == "F" for op in walk(run)
    )


def is_pure(op: Op) -> bool:
    return op.code.effect is Effect.PURE


def runs_to_end(loop: Op) -> bool:
    """Whether every iteration finishes, with no effects beyond its plain loads and stores."""
    for op in loop.regions[0].walk():
        is_ordered = op.code.effect is Effect.ORDERED and op.code is not ops.FLAG
        if op.code in _LEAVING or is_ordered or is_opaque(op):
            return False
    return True


_LEAVING = frozenset((ops.LOOP, ops.JUMP, ops.RETURN, ops.UNREACHABLE))


def index_arithmetic(users: Iterable[Op]) -> set[Op]:
    """What computes the addresses, counts and checked conditions of `users`, back to any loads."""
    level = [op.operands[0] for op in users if op.code in _INDEXED]
    found: set[Op] = set()
    for _ in range(_LONGEST_FORMULA):
        makers = {value.op for value in level if value.op and not value.type.is_float} - found
        found |= makers
        level = [value for op in makers if op.code.effect in _COMPUTED for value in op.operands]
    return found


_INDEXED = ops.ACCESSES | {ops.FOR, ops.CHECK}
_COMPUTED = (Effect.PURE, Effect.PARTIAL)


def spine(loop: Op) -> list[Op]:
    """`loop`, the only `for` directly in it, the only one in that, and so on."""
    found = [loop]
    while len(inner := [op for op in found[-1].regions[0].ops if op.code is ops.FOR]) == 1:
        found += inner
    return found
