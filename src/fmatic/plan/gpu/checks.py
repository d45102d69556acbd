"""Lowers a kernel's checks, with one branch for each straight run of them.

    check a; x = p[i]; check b; y = q[j]; r[k] = x + y
    →  x = p[i] if a;  y = q[j] if b;  r[k] = x + y if a and b;  report the first that failed

A branch between two loads would make the second wait for the first.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import FALSE, TRUE, Access, Op, Region, Site, Value, constant
from fmatic.ir.ops import Effect
from fmatic.ir.types import I32
from fmatic.machine.gpu import ATOMICS
from fmatic.plan.gpu.writer import Writer, both, restrict

SHARED_WORD = Access(volatile=True)  # many threads may write the status at once
_MOST_MERGED = 64  # each may hold a predicate register until the branch


class _Check(NamedTuple):
    condition: Value
    site: Site | None  # None where another thread has reported the failure
    loads: frozenset[Op]  # of this run, on which the condition depends; none if it guards all


class Checks:
    """`sites` gains each check, and a failure stores its number at each of `words`."""

    def __init__(self, writer: Writer, sites: list[Site], words: Sequence[Value]) -> None:
        self.writer = writer
        self.sites = sites
        self.words = words
        self._numbers: dict[Site, int] = {}

    def lower(self, region: Region, exit: Op | None = None) -> None:
        old, region.ops = region.ops, []
        builder, pending = Builder(region), list[_Check]()
        loads: dict[Value, frozenset[Op]] = {}  # that each value waits for
        all_passed: Value = TRUE
        for op in old:
            builder.location, effect = op.location, op.code.effect
            waits = frozenset().union(*(loads[x] for x in op.operands if x in loads))
            if op.code is ops.CHECK:
                pending.append(
                    _Check(op.operands[0], op.attr, waits if self._is_local(op) else frozenset())
                )
                all_passed = both(builder, all_passed, op.operands[0])
            elif op in self.writer.harmless or not pending:
                pass
            elif effect is Effect.READ:
                guards = [c.condition for c in pending if not c.loads or c.loads & waits]
                restrict(builder, op, reduce(partial(both, builder), [TRUE, *guards]))
            elif effect is Effect.WRITE:
                restrict(builder, op, all_passed)
            elif _is_atomic(op):
                op.operands = (*op.operands[:-1], both(builder, op.operands[-1], all_passed))
            if pending and (_ends_run(op) or len(pending) == _MOST_MERGED):
                self._branch(builder, pending, all_passed, exit)
                pending, all_passed, loads = [], TRUE, {}
            for inner in op.regions:
                self.lower(inner, op if op in self.writer.exits else exit)
            if op.code is not ops.CHECK:
                region.ops.append(op)
                loads.update(
                    dict.fromkeys(op.results, waits | {op} if effect is Effect.READ else waits)
                )

    def _is_local(self, check: Op) -> bool:
        """Whether it guards only the accesses that use the subscript which it tests."""
        is_subscript = check.attr is not None and check.attr.error == "IndexError"
        return is_subscript and self.writer.analysis.function.bounds_checked

    def _branch(
        self, builder: Builder, checks: Sequence[_Check], passed: Value, exit: Op | None
    ) -> None:
        with builder.when(builder.invert(passed)):
            numbers = [constant(I32, self._number(check.site)) for check in checks]
            status: Value = numbers[-1]
            for check, number in zip(checks[-2::-1], numbers[-2::-1], strict=True):
                status = builder.apply(ops.SELECT, check.condition, status, number)
            for word in self.words if checks[0].site else ():
                builder.op(ops.STORE, (word, status), (), SHARED_WORD)
            if exit:
                builder.jump(exit, *self.writer.exits[exit])
            else:
                builder.return_()

    def _number(self, site: Site | None) -> int:
        if site and site not in self._numbers:
            self.sites.append(site)
            self._numbers[site] = len(self.sites)
        return self._numbers[site] if site else 0


def _is_atomic(op: Op) -> bool:
    return op.code is ops.CALL and op.operands[0] in ATOMICS.values()


def _ends_run(op: Op) -> bool:
    if op.code is ops.CHECK:
        return op.operands[0] is FALSE or op.attr is None
    ends = (Effect.CALL, Effect.NESTED, Effect.TERMINATOR)
    return op.code.effect in ends and not _is_atomic(op)
