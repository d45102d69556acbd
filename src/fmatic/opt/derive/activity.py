"""Activity analysis: which values and objects lie on a path from an input to an output.

Only those get derivatives. An object is active as a whole, and so are objects that one pointer may
point into: they form a *group*, which one of them stands for.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from fmatic.ir import ops
from fmatic.ir.core import Op, Region, Value
from fmatic.ir.errors import CompileError
from fmatic.ir.ops import Effect
from fmatic.ir.types import PTR
from fmatic.opt.derive.pointers import bases_of, flows
from fmatic.opt.derive.rules import followed, no_rule


class Activity:
    def __init__(
        self, body: Region, inputs: Sequence[Value], outputs: Sequence[Value] | None = None
    ) -> None:
        """`inputs` are the parameters whose memory has derivatives, and by default the outputs."""
        self.inputs = inputs
        self._leaders: dict[Value, Value] = {}
        self.members: defaultdict[Value, list[Value]] = defaultdict(list)
        self._find_groups(body)
        self.edges = [*flows(body), *(edge for op in body.walk() for edge in self._edges(op))]
        backwards = [edge[::-1] for edge in self.edges]
        self.active = reached(inputs, self.edges) & reached(outputs or inputs, backwards)
        self._holders: set[Op] = set()
        self._visit(body)

    def _find_groups(self, body: Region) -> None:
        pointers = [op.operands[0] for op in body.walk() if op.code in ops.ACCESSES]
        for first, *others in map(bases_of, pointers):
            for base in others:
                self._leaders[self._leader(base)] = self._leader(first)
        for base in dict.fromkeys(base for pointer in pointers for base in bases_of(pointer)):
            self.members[self._leader(base)].append(base)

    def _leader(self, base: Value) -> Value:
        while self._leaders.get(base, base) is not base:
            base = self._leaders[base]
        return base

    def group(self, access: Op) -> Value:
        return self.group_of(access.operands[0])

    def group_of(self, pointer: Value) -> Value:
        return self._leader(bases_of(pointer)[0])

    def _edges(self, op: Op) -> list[tuple[Value, Value]]:
        if op.code is ops.LOAD and op.result.type is not PTR:
            sources = self.members[self.group(op)] if op.result.type.is_float else []
            return [(base, op.result) for base in sources]
        if op.code is ops.STORE:
            return [(op.moved, base) for base in self.members[self.group(op)]]
        if op.code.effect in (Effect.READ, Effect.WRITE, Effect.CALL):
            raise _no_call(op) if op.code is ops.CALL else no_rule(op)
        if op.code is ops.BITCAST or (op.code.evaluate and op.result.type.is_int):
            # A float's bits are followed only to refuse them if they become a float again.
            is_cast = op.code is ops.BITCAST
            return [(x, op.result) for x in op.operands if is_cast or x.type.is_int]
        return [(x, op.result) for x in followed(op)] if op.code.evaluate else []

    def _visit(self, region: Region) -> bool:
        found = False
        for op in region.ops:
            holds = [self._visit(inner) for inner in op.regions]
            if op.code in (ops.LOAD, ops.STORE) and self.has_shadow(self.group(op)):
                self._require_shadows(op)
                holds.append(op.code is ops.STORE)
            if any(holds) or any(map(self.varies, op.results)):
                self._holders.add(op)
                found = True
        return found

    def _require_shadows(self, access: Op) -> None:
        for base in self.members[self.group(access)]:
            if base.op is None and base not in self.inputs:
                raise CompileError(
                    "a value that has a derivative may go to an array from outside the function",
                    access.location,
                    "Pass the array as an argument, or make it in the function.",
                )

    def varies(self, value: Value) -> bool:
        return value.type.is_float and value in self.active

    def has_shadow(self, group: Value) -> bool:
        return not self.active.isdisjoint(self.members[group])

    def involves(self, op: Op) -> bool:
        """Whether it, or anything in it, gives an active float or writes to an active object."""
        return op in self._holders


def _no_call(op: Op) -> CompileError:
    return CompileError(
        "a function that is differentiated cannot draw from a NumPy generator, or make another "
        "call that is not inlined",
        op.location,
        "Make the call outside and pass its result, or use `fm.random`.",
    )


def reached(starts: Iterable[Value], edges: Iterable[tuple[Value, Value]]) -> set[Value]:
    onward: Mapping[Value, list[Value]] = defaultdict(list)
    for source, target in edges:
        onward[source].append(target)
    found, pending = set(), list(starts)
    while pending:
        value = pending.pop()
        if value not in found:
            found.add(value)
            pending += onward[value]
    return found
