"""Branches, loops and jumps, as structured operations through which the variables pass."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from fmatic.frontends.python.refusals import NeverReturns, TooDeep
from fmatic.frontends.python.syntax.flow import Names
from fmatic.frontends.python.syntax.merges import Merge, Variables
from fmatic.frontends.python.values.either import final_values, types_only
from fmatic.frontends.python.values.emitter import Emitter, is_total, without_gaps
from fmatic.frontends.python.values.kinds import Scalar
from fmatic.ir import ops
from fmatic.ir.core import FALSE, TRUE, Op, Region, Value
from fmatic.ir.types import BOOL, PTR

MOST_NESTED = 100  # branches, loops and calls, one inside the other
MOST_SPECULATED = 8  # operations of a branch that is turned into selects

Action = Callable[[], object]


class Exit(NamedTuple):
    """A path that ends in `terminator`, whose operands are computed in `region` once known."""

    region: Region
    terminator: Op
    variables: Variables


class Control:
    """The variables of one call. `callers` are those of the calls that are waiting for it."""

    def __init__(self, e: Emitter, variables: Variables, callers: Sequence[Variables]) -> None:
        self.e = e
        self.variables = variables
        self.callers = callers
        self.fork: Op | None = None  # the innermost branch or loop around this point
        self._carried: dict[object, Variables] = {}  # the types that each loop has settled on

    def leave(self, exits: list[Exit], code: ops.Opcode = ops.JUMP) -> None:
        """Ends this path, and adds it to those that meet where `exits` are going."""
        exits.append(Exit(self.e.gap(), self.e.op(code), dict(self.variables)))

    def _run(self, region: Region, action: Action, exits: list[Exit], code: ops.Opcode) -> None:
        e, outer = self.e, self.e.region
        e.nesting += 1
        if e.nesting > MOST_NESTED:
            raise TooDeep(f"branches, loops and calls are nested over {MOST_NESTED} deep")
        e.region = region
        try:
            action()
        except NeverReturns:
            assert e.terminated
        if not e.terminated:
            self.leave(exits, code)
        e.region = outer
        e.nesting -= 1

    def _forked(self, op: Op, action: Action) -> None:
        outer, self.fork = self.fork, op
        try:
            action()
        finally:
            self.fork = outer

    def restore(self, variables: Variables, *more: Variables, without: Iterable[str] = ()) -> None:
        self.variables.clear()
        self.variables.update(variables)
        for name in without:
            self.variables.pop(name, None)
        for others in more:
            self.variables.update(others)

    def _finish(self, merge: Merge, exits: Sequence[Exit]) -> None:
        for region, terminator, variables in exits:
            with self.e.at(region):
                terminator.operands = tuple(merge.pack(variables))

    def _meet(self, merge: Merge, op: Op, exits: list[Exit], assigned: Names, live: Names) -> None:
        """Appends `op`, whose results become the variables that its `exits` pass on."""
        self.e.region.ops.append(op)
        if not exits:
            self.e.op(ops.UNREACHABLE)
            return
        merge.regions += op.regions
        merge.plan(sorted(assigned & live), [_among(exit.variables, live) for exit in exits])
        self._finish(merge, exits)
        op.set_result_types(merge.types)
        self.restore(merge.before, merge.unpack(op.results), without=assigned)

    def _continue_from(self, region: Region, exit: Exit) -> None:
        """Takes over the operations of `region`, whose last is the only way on."""
        self.e.region.ops += region.ops[:-1]
        self.restore(exit.variables)

    def branch(
        self, condition: Value, arms: Sequence[Action], assigned: Names, live: Names
    ) -> None:
        e, location = self.e, self.e.location
        if condition is TRUE or condition is FALSE:
            arms[condition is FALSE]()
            return
        merge, exits = Merge(e, self.variables, self.callers), list[Exit]()
        op = Op(ops.IF, [condition], location=location, regions=(Region(), Region()))
        for region, arm in zip(op.regions, arms, strict=True):
            self.restore(merge.before)
            self._forked(op, partial(self._run, region, arm, exits, ops.YIELD))
        e.location = location
        if len(exits) == 1:
            self._guard(op, exits[0])
            return
        self._meet(merge, op, exits, assigned, live)
        if exits:
            self._speculate(op)

    def _guard(self, op: Op, exit: Exit) -> None:
        """One arm of `op` leaves, so the other can follow it. One that only raises is a check."""
        e, (condition,) = self.e, op.operands
        goes_on = op.regions[1].ops[-1] is exit.terminator
        staying, leaving = Region(), op.regions[not goes_on]
        first = next(without_gaps(leaving))
        staying.ops, op.regions[goes_on].ops = op.regions[goes_on].ops, [Op(ops.YIELD)]
        if first.code is ops.CHECK and first.operands[0] is FALSE and leaving.ops[-2] is first:
            e.check(e.invert(condition) if goes_on else condition, first.attr)
        else:
            e.region.ops.append(op)
        self._continue_from(staying, exit)

    def _speculate(self, op: Op) -> None:
        """Turns a branch between a few pure operations into selects, which are its results."""
        arms = [list(without_gaps(region)) for region in op.regions]
        inner = [each for arm in arms for each in arm[:-1]]
        if (
            sum(not _is_logic(each) for each in inner) > MOST_SPECULATED
            or any(result.type is PTR for result in op.results)
            or not all(is_total(each) and each.code not in ops.SLOW for each in inner)
        ):
            return
        self.e.region.ops[-1:] = inner
        (condition,), yielded = op.operands, [arm[-1].operands for arm in arms]
        for arm, holds in zip(arms, (True, False), strict=True):
            self.e.ledger.speculate(arm, condition, holds)
        for result, chosen, other in zip(op.results, *yielded, strict=True):
            code = ops.SELECT
            operands: tuple[Value, ...] = (condition, chosen, other)
            if chosen is TRUE or other is FALSE:
                code = ops.OR if chosen is TRUE else ops.AND
                operands = (condition, other if chosen is TRUE else chosen)
            result.op = self.e.op(code, operands)
            result.op.results = (result,)

    def block(self, body: Callable[[list[Exit]], object], assigned: Names, live: Names) -> None:
        """Runs `body`, which may `leave` for the list that it is given, to go on from its end."""
        e, location = self.e, self.e.location
        merge, exits, region = Merge(e, self.variables, self.callers), list[Exit](), Region()
        self._run(region, lambda: body(exits), exits, ops.YIELD)
        e.location = location
        if not exits:
            e.region.ops += region.ops
        elif len(exits) == 1 and region.ops[-1] is exits[0].terminator:
            self._continue_from(region, exits[0])
        else:
            op = Op(ops.BLOCK, location=location, regions=(region,))
            for exit in exits:
                exit.terminator.attr = op if exit.terminator.code is ops.JUMP else None
            self._meet(merge, op, exits, assigned, live)

    def loop(
        self,
        key: object,
        begin: Callable[[Sequence[Value]], Op],
        body: Callable[[Op, list[Exit]], object],
        retract: Callable[[], Action],
        assigned: Names,
        live: Names,
    ) -> None:
        """A loop whose carried types are found by translating it until they stop changing.

        `begin` appends the operation. `body` fills it, leaving for its list to go round again.
        `retract` gives an action that forgets the jumps out of a body that is thrown away.
        """
        e, location = self.e, self.e.location
        merge, names = Merge(e, self.variables, self.callers, True), sorted(assigned & live)
        paths: list[Mapping[str, object]] = [_among(merge.before, live)]
        if key in self._carried:
            paths.append(_as_settled(paths[0], self._carried[key]))
        merge.plan(names, paths)
        while True:
            attempt, forget, again = Region(), retract(), list[Exit]()
            merge.regions.append(attempt)
            with e.at(attempt):
                op = begin(merge.pack(merge.before))
            (region,) = op.regions
            with e.at(region):
                head = merge.unpack(region.params[op.code is ops.FOR :])
            self.restore(merge.before, head, without=assigned)
            e.loop_depth += 1
            ending = ops.YIELD if op.code is ops.FOR else ops.JUMP
            self._forked(op, partial(self._run, region, partial(body, op, again), again, ending))
            e.location = location
            paths += [_among(exit.variables, live) for exit in again]
            is_settled = not merge.plan(names, paths)
            if is_settled:
                self._finish(merge, again)
            e.loop_depth -= 1
            if is_settled:
                break
            forget()
        for exit in again:
            exit.terminator.attr = op if ending is ops.JUMP else None
        e.region.ops += attempt.ops
        self._carried[key] = head
        if op.code is ops.LOOP and region.ops[-1].code is not ops.YIELD:
            e.op(ops.UNREACHABLE)
            return
        if op.code is ops.LOOP:
            region.ops[-1].operands = region.params
            op.set_result_types(merge.types)
        self.restore(merge.before, merge.unpack(final_values(e, op)), without=assigned)


def _is_logic(op: Op) -> bool:
    """Mostly of the flags that tell a number's type, which are mostly dead."""
    return all(value.type is BOOL for value in op.operands)


def _among(variables: Variables, names: Names) -> Variables:
    return {name: variables[name] for name in names if name in variables}


def _as_settled(start: Mapping[str, object], head: Variables) -> Variables:
    """`start`, with the numbers' types that an earlier translation of the same loop found."""
    numbers = {n: types_only(x) for n, x in head.items() if isinstance(x, Scalar) and n in start}
    return {**start, **numbers}
