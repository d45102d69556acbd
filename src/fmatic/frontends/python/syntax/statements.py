"""Translates statements."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from fmatic.frontends.flags import parse_flags
from fmatic.frontends.python.callables import origin
from fmatic.frontends.python.numpy.composites import Grid
from fmatic.frontends.python.numpy.creation import as_operand
from fmatic.frontends.python.numpy.elementwise import into, require_room
from fmatic.frontends.python.python_builtins import MOST_UNROLLED, items_of, iterated
from fmatic.frontends.python.refusals import BadValue, NeedsValues, NeverReturns, Widens
from fmatic.frontends.python.syntax.control import Action, Exit
from fmatic.frontends.python.syntax.displays import Displays
from fmatic.frontends.python.syntax.flow import RESULT
from fmatic.frontends.python.syntax.merges import Variables
from fmatic.frontends.python.syntax.operators import OPERATORS, special_name
from fmatic.frontends.python.values import masks
from fmatic.frontends.python.values.indexing import Selection
from fmatic.frontends.python.values.kinds import (
    ONE,
    ZERO,
    Array,
    Container,
    Counted,
    definite,
    is_constant,
    parts_of,
    python_int,
)
from fmatic.frontends.python.values.scalars import as_index
from fmatic.ir import ops
from fmatic.ir.core import FALSE, TRUE, Op, Region, Value, known_int
from fmatic.ir.errors import CompileError
from fmatic.late import Late

if TYPE_CHECKING:
    from fmatic.frontends.python.containers import functions as containers
    from fmatic.frontends.python.syntax.calls import Calls, Closure
else:
    containers = Late("fmatic.frontends.python.containers.functions")


class Frame(Displays):
    def __init__(self, calls: Calls, closure: Closure, variables: Variables) -> None:
        super().__init__(calls, closure, variables)
        # Where `return` goes, and then `break` and `continue` of each loop around this point.
        self.targets: list[list[Exit]] = []

    @property
    def path(self) -> Hashable:
        """Equal at two points only if the second runs once whenever the first has."""
        jumps = [exit.terminator for exits in self.targets for exit in exits]
        return self, self.fork, self.e.loop_depth, *jumps

    def result(self) -> object:
        """Translates the whole function."""
        self.variables[RESULT] = None
        only = frozenset([RESULT])
        self.block(partial(self._with_target, self._all(self.body.statements)), only, only)
        if self.e.terminated:
            raise NeverReturns
        return self.variables[RESULT]

    def _all(self, statements: Sequence[ast.stmt]) -> Action:
        return partial(self._sequence, statements)

    def _sequence(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            if not self.e.terminated:
                self.visit(statement)

    def _with_target(self, action: Action, exits: list[Exit]) -> None:
        self.targets.append(exits)
        try:
            action()
        finally:
            self.targets.pop()

    def _pass(self, node: ast.Pass) -> None:
        pass

    def _expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def _functiondef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            raise CompileError("a function inside a kernel takes no decorator")
        self.variables[node.name] = self._lambda(node)

    def _assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        for target in node.targets:
            self.bind(target, value, self.variables)

    def _annassign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.bind(node.target, self.visit(node.value), self.variables)

    def _augassign(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Name):
            new = self._updated(node, self.lookup(node.target.id))
            self.variables[node.target.id] = self.dialect.assigned(self.e, node.target.id, new)
            return
        owner, key = self.place(node.target)
        if not isinstance(owner, Array):
            old = self.subscripted(owner, key)
            new = self._updated(node, old)
            if new is not old or isinstance(owner, tuple):
                self.store(owner, key, new)
            return
        if masks.covers(key, owner):
            new = self._updated(node, masks.picked(self.e, owner, key), is_copy=True)
            self.store(owner, key, new)
            return
        selection = Selection(self.e, owner, key)
        new = self._updated(node, selection.read())
        if selection.picks or selection.is_element:
            selection.write(self.stored(new, owner))

    def _updated(self, node: ast.AugAssign, old: object, *, is_copy: bool = False) -> object:
        """With `is_copy`, nothing else sees `old`, so it need not be written."""
        old, value = definite(self.e, old), self.visit(node.value)
        if isinstance(old, (Container, list)) or self.e.lessons.origin(old):
            name = OPERATORS.get(type(node.op), ["matmul"])[0]
            return containers.operator(self.calls, name, old, value, in_place=True)
        new = self.special(old, f"__i{special_name(node.op)}__", value)
        new = self.operate(node.op, old, value) if new is NotImplemented else new
        if not isinstance(old, Array):
            return new
        result = as_operand(self.e, self.dialect.in_place(self.e, new, old.element))
        if not is_copy:
            return into(self.e, old, result)
        require_room(old, result)
        return result

    def _delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            owner, key = self.place(target) if isinstance(target, ast.Subscript) else (None, None)
            if isinstance(key, slice) or not (
                isinstance(owner, Container) or self.e.lessons.origin(owner)
            ):
                advice = "A kernel frees its own arrays."
                raise CompileError(
                    "in a kernel, `del` takes only one item of a list", advice=advice
                )
            self.calls.call(containers.method(self.calls, owner, "pop"), [key], {})

    def _return(self, node: ast.Return) -> None:
        self.variables[RESULT] = node.value and self.visit(node.value)
        self.leave(self.targets[0])

    def _break(self, node: ast.Break) -> None:
        self.leave(self.targets[-2])

    def _continue(self, node: ast.Continue) -> None:
        self.leave(self.targets[-1])

    def _if(self, node: ast.If) -> None:
        assigned, live, _ = self.body.crossings[node]
        arms = [self._all(node.body), self._all(node.orelse)]
        self.branch(self.test(node.test), arms, assigned, live)

    def _with(self, node: ast.With) -> None:
        e, outer, warns = self.e, self.e.flags, self.e.ledger.warns
        for item in node.items:
            call = item.context_expr
            made_by = origin(self.visit(call.func)) if isinstance(call, ast.Call) else None
            if isinstance(call, ast.Call) and made_by == ("fmatic", "fastmath"):
                try:
                    e.flags = parse_flags(self.items(call.args))
                except (TypeError, ValueError) as error:
                    raise BadValue(str(error)) from None
            elif isinstance(call, ast.Call) and made_by == ("numpy", "errstate"):
                given = self.keywords(call)
                chosen = {x: given.get(x) or given.get("all") for x in ("over", "divide")}
                e.ledger.warns -= {event for event, way in chosen.items() if way == "ignore"}
            else:
                raise CompileError("in a kernel, `with` takes only `fmatic.fastmath(...)`")
        try:
            self._sequence(node.body)
        finally:
            e.flags, e.ledger.warns = outer, warns

    def _raise(self, node: ast.Raise) -> None:
        call = node.exc if isinstance(node.exc, ast.Call) else None
        kind = node.exc and self.visit(call.func if call else node.exc)
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise CompileError("`raise` needs an exception class, as in `raise ValueError('why')`")
        self._fail(kind, call.args if call else [])

    def _fail(self, kind: type[BaseException], reasons: Sequence[ast.expr]) -> None:
        values = [self.visit(reason) for reason in reasons]
        pairs = zip(values, reasons, strict=True)
        message = ", ".join(str(x) if is_constant(x) else ast.unparse(node) for x, node in pairs)
        self.e.require(FALSE, self.calls.error_name(kind), message)
        self.e.op(ops.UNREACHABLE)

    def _assert(self, node: ast.Assert) -> None:
        if __debug__:
            fail = partial(self._fail, AssertionError, [node.msg] if node.msg else [])
            self.branch(self.test(node.test), [self._all([]), fail], frozenset(), frozenset())

    def _breakable(self, node: ast.For | ast.While, rounds: Action) -> None:
        def whole_loop(breaks: list[Exit]) -> None:
            self._with_target(rounds, breaks)
            self._sequence(node.orelse)

        assigned, live, _ = self.body.crossings[node]
        self.block(whole_loop, assigned, live)

    def _round(self, node: ast.For | ast.While) -> None:
        """The body once, with `continue` going to its end."""
        assigned, _, live = self.body.crossings[node]
        self.block(partial(self._with_target, self._all(node.body)), assigned, live)

    def _repeated(
        self,
        node: ast.For | ast.While,
        begin: Callable[[Sequence[Value]], Op],
        body: Callable[[Op, list[Exit]], object],
    ) -> None:
        assigned, _, live = self.body.crossings[node]
        self.loop(node, begin, body, self._retraction, assigned, live)

    def _retraction(self) -> Action:
        """An action that forgets the jumps that are made from now on."""
        marks = [(exits, len(exits)) for exits in self.targets]

        def forget() -> None:
            for exits, mark in marks:
                del exits[mark:]

        return forget

    def _for(self, node: ast.For) -> None:
        items = iterated(self.e, self.visit(node.iter))
        rounds = self._counted if isinstance(items, Counted) else self._unrolled
        if self.calls.most_unrolled and isinstance(items, Counted):
            count = known_int(items.count)
            if count is not None and count <= self.calls.most_unrolled:
                rounds = self._unrolled
        outer, self.callers = self.callers, [*self.callers, {"for": items}]
        try:
            self._breakable(node, partial(rounds, node, items))
        finally:
            self.callers = outer

    def _unrolled(self, node: ast.For, items: object) -> None:
        for item in items_of(self.e, items):
            if not self.e.terminated:
                self.bind(node.target, item, self.variables)
                self._round(node)

    def _counted(self, node: ast.For, items: object) -> None:
        """A loop, unless its body needs to know the index, as one that picks an axis does."""
        assert isinstance(items, Counted)
        e, indices = self.e, set[Value]()

        names = [n.id for n in ast.walk(node.target) if isinstance(n, ast.Name)] or ["i"]
        grid = items if isinstance(items, Grid) and items.extents else None
        counts = grid.extents if grid else [items.count]

        def nest(*outer: Value) -> None:
            def body(op: Op, again: list[Exit]) -> None:
                indices.add(op.regions[0].params[0])
                nest(*outer, op.regions[0].params[0])

            if len(outer) < len(counts):
                name = names[min(len(outer), len(names) - 1)]
                self._repeated(node, partial(e.counting, counts[len(outer)], name=name), body)
            else:
                item = grid.index(outer) if grid else items.item(*outer)
                self.bind(node.target, item, self.variables)
                self._round(node)

        undo, resized = self._undoing(), len(e.resized)
        try:
            with e.at(attempt := Region()):
                nest()
            read = [x.block.homes for x in parts_of(items) if isinstance(x, Container)]
            if items.recount and any(a & b for a in read for b in e.resized[resized:]):
                undo()
                self._recounted(node, items, items.recount)
            else:
                e.region.ops += attempt.ops
        except NeedsValues as error:
            count = known_int(items.count)
            if indices.isdisjoint(error.loops) or count is None or count > MOST_UNROLLED:
                raise
            undo()
            self._unrolled(node, items)
        except Widens:
            undo()
            rest = Counted(e.sub(items.count, 1), lambda at: items.item(e.add(at, 1)), [items])
            if recount := items.recount:
                rest.recount = lambda: e.sub(recount(), 1)
            runs = (
                TRUE
                if e.is_nonnegative(items.count, ONE)
                else e.compare(ops.SLT, ZERO, items.count)
            )

            def first() -> None:
                self.bind(node.target, items.item(ZERO), self.variables)
                self._round(node)

            self._peeled(node, runs, first, lambda: self._counted(node, iterated(e, rest)))

    def _recounted(self, node: ast.For, items: Counted, count: Callable[[], Value]) -> None:
        """Over a list that the loop itself makes longer or shorter."""
        e, name = self.e, f"for {node.lineno}"
        assigned, _, live = self.body.crossings[node]
        self.variables[name] = 0

        def body(op: Op, again: list[Exit]) -> None:
            position = as_index(e, self.variables[name])

            def go_round() -> None:
                self.variables[name] = python_int(e.add(position, 1))
                self.bind(node.target, items.item(position), self.variables)
                self._round(node)

            self._while_true(e.compare(ops.SLT, position, count()), go_round, again)

        self.loop(name, e.loop, body, self._retraction, assigned | {name}, live | {name})

    def _while_true(self, test: Value, action: Action, again: list[Exit]) -> None:
        def go_round() -> None:
            action()
            if not self.e.terminated:
                self.leave(again)

        self.branch(test, [go_round, self._all([])], frozenset(), frozenset())
        if not self.e.terminated:
            self.e.yield_()

    def _undoing(self) -> Action:
        """An action that goes back to this point from inside a loop that could not be finished."""
        e, forget, variables = self.e, self._retraction(), dict(self.variables)
        place = e.region, e.nesting, e.loop_depth, e.location, self.inner, self.node

        def undo() -> None:
            forget()
            self.restore(variables)
            e.region, e.nesting, e.loop_depth, e.location, self.inner, self.node = place

        return undo

    def _peeled(self, node: ast.For | ast.While, runs: Value, first: Action, rest: Action) -> None:
        """The first round on its own, in the dtypes that the arrays have before it."""

        def rounds() -> None:
            first()
            if not self.e.terminated:
                rest()

        assigned, after, at_head = self.body.crossings[node]
        self.branch(runs, [rounds, self._all([])], assigned, after | at_head)

    def _while(self, node: ast.While) -> None:
        e = self.e

        def body(op: Op, again: list[Exit]) -> None:
            self._while_true(self.test(node.test), partial(self._round, node), again)

        def rounds() -> None:
            undo = self._undoing()
            try:
                self._repeated(node, e.loop, body)
            except Widens:
                undo()
                self._peeled(node, self.test(node.test), partial(self._round, node), rounds)

        self._breakable(node, rounds)
