"""Translates a function once for each form of its arguments, and calls it.

An array is passed by its address, extents and strides, and a list or set by its header. For each
of those in the result, the caller passes a block to fill.

A recursive call has to assume what the function returns and writes. At first that is nothing at
all. Where the function then turns out to do more, the translation starts again and assumes that.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import combinations, count
from typing import NamedTuple

from fmatic.frontends.python.containers.growing import Growing
from fmatic.frontends.python.numbers.overflow import place_checks
from fmatic.frontends.python.refusals import NeverReturns
from fmatic.frontends.python.subroutines import forms
from fmatic.frontends.python.subroutines.forms import Form
from fmatic.frontends.python.subroutines.memory import Parameters, Receiver, may_share
from fmatic.frontends.python.syntax.calls import Calls, Closure
from fmatic.frontends.python.syntax.expressions import Expressions
from fmatic.frontends.python.syntax.merges import Variables
from fmatic.frontends.python.values import blocks, recipes
from fmatic.frontends.python.values.emitter import close_gaps, defined_in
from fmatic.frontends.python.values.kinds import (
    Array,
    Storage,
    parts_of,
)
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import clone_function
from fmatic.ir.core import STACK_FLOOR, Flags, Function, Module, Region, Symbol, Value
from fmatic.ir.errors import CompileError
from fmatic.ir.types import I64

STACK_AHEAD_OF_TIME = 256 << 10  # bytes that recursion may take where the thread's are not known
_MOST_ASSUMPTIONS = 16  # about one function, before its results are taken never to settle

Captured = list[tuple[Variables, str]]


class Summary(NamedTuple):
    """What a call does."""

    result: Form | None = None  # None if it never returns
    placements: tuple[int, ...] = ()  # for each of its arrays and containers, its further words
    written: frozenset[int] = frozenset()  # arrays among the arguments, and the serials of globals


class Routine:
    def __init__(self, name: str, summary: Summary) -> None:
        self.function = Function(name, Region(), exported=False, bounds_checked=True, called=True)
        self.summary = summary
        self.is_done = False
        self.is_assumed = False  # a call has relied on `summary` before it was done


class Subroutines:
    def __init__(self, calls: Calls) -> None:
        self.calls, self.e = calls, calls.e
        self.routines: dict[Hashable, Routine] = {}
        self.top = self.e.entry  # of the kernel itself
        self.floor: Value | None = None  # of the stack
        self.names = count()

    def call(self, closure: Closure, flags: Flags, variables: Variables) -> object:
        e, lessons = self.e, self.e.lessons
        captured = _captured([closure, *variables.values()])
        given = (*variables.values(), *(scope[name] for scope, name in captured))
        held, exact = forms.in_memory(given), forms.form_of(e, given)
        context = closure.body.node, closure.function, self.calls.context(closure, flags)
        family = context, forms.outline(exact), self._sharing(held)
        earlier = lessons.forms.get(family, exact)
        form = lessons.forms[family] = forms.widened(exact, earlier)
        if (
            form != earlier
            and (family, earlier) in self.routines
            and not self.routines[family, earlier].is_done
        ):
            lessons.learn([])
        routine = self.routines.get((family, form))
        if routine is None:
            name = f"{closure.body.name if closure.body.name.isascii() else ''}.{next(self.names)}"
            assumed, _ = lessons.summaries.get((family, form), (Summary(), 0))
            routine = self.routines[family, form] = Routine(name, assumed)
            run = partial(self._run, closure, flags, list(variables), captured)
            self._translate(routine, (family, form), form, held, run)
        routine.is_assumed |= not routine.is_done
        return self._emit(routine, forms.packed(e, form, given, self._passed), held)

    def _sharing(self, held: Sequence[Array | Growing]) -> Hashable:
        """Which arguments may be the same as each other, or as a global."""
        pairs = combinations(enumerate(held), 2)
        alike = [(m, n) for (m, a), (n, b) in pairs if may_share(a, b)]
        outer = [frozenset(x.serial for x in self._globals(value)) for value in held]
        doubts = [isinstance(x, Array) and x.root.has_unknown_order for x in held]
        return *alike, *outer, *doubts

    def _globals(self, value: Array | Growing) -> frozenset[Storage]:
        return value.root.storage & self.calls.globals if isinstance(value, Array) else frozenset()

    def _passed(self, value: object) -> Sequence[Value]:
        if isinstance(value, Growing):
            return [value.block.header]
        assert isinstance(value, Array)
        pointer, strides = recipes.pinned(self.e, value)
        recipes.note_load(self.e, value.root, value.offsets)
        return [pointer, *value.shape, *strides]

    def _emit(
        self, routine: Routine, words: list[Value], held: Sequence[Array | Growing]
    ) -> object:
        e, (result, placements, written) = self.e, routine.summary
        if not routine.is_done or self.floor:
            here = e.convert(ops.BITCAST, e.buffer(1), I64)
            has_stack = e.apply(ops.ULT, self._stack_floor(), here)
            e.require(has_stack, "RecursionError", "maximum recursion depth exceeded")
        homes = [blocks.new_block(e) for _ in placements]
        words += [home.header for home in homes]
        types = forms.types_of(result) if result else []
        values = e.call(Symbol(routine.function.name), words, [*types, *[I64] * sum(placements)])
        for place, value in enumerate(held):
            if isinstance(value, Growing):
                e.resized.append(value.block.homes)
                self.calls.changed |= value.block.homes
            elif place in written:
                recipes.prepare_write(e, value, value.element)
                recipes.note_write(e, value.root)
        e.writes += [frozenset([x]) for x in self.calls.globals if x.serial - 1 in written]
        if result is None:
            e.op(ops.UNREACHABLE)
            raise NeverReturns
        receiver = Receiver(
            e,
            held,
            self.calls.globals,
            zip(homes, placements, strict=True),
            iter(values[len(types) :]),
        )
        return forms.unpacked(e, result, iter(values), receiver.next)

    def _stack_floor(self) -> Value:
        e = self.e
        if self.floor is None:
            with e.at(self.top):
                (self.floor,) = e.call(Symbol(STACK_FLOOR), [], [I64])
        return self.floor

    def _run(
        self,
        closure: Closure,
        flags: Flags,
        names: Sequence[str],
        captured: Captured,
        given: Sequence[object],
    ) -> object:
        """Meanwhile, the variables of the functions around it hold its parameters."""
        outer = [scope[name] for scope, name in captured]
        try:
            for (scope, name), value in zip(captured, given[len(names) :], strict=True):
                scope[name] = value
            return self.calls.in_line(closure, flags, dict(zip(names, given, strict=False)))
        finally:
            for (scope, name), value in zip(captured, outer, strict=True):
                scope[name] = value

    def _translate(
        self,
        routine: Routine,
        key: Hashable,
        form: Form,
        held: Sequence[Array | Growing],
        run: Callable[[Sequence[object]], object],
    ) -> None:
        e, function = self.e, routine.function
        function.body = Region(forms.types_of(form))
        parameters, start, summary = Parameters(e, held, self._globals), len(e.writes), Summary()
        with self._apart(function.body, key):
            given = forms.unpacked(e, form, iter(function.params), parameters.next)
            assert isinstance(given, tuple)
            self.calls.parameters = {"parameters": given}
            with suppress(NeverReturns):
                summary = Summary(*parameters.returned(function, run(given)))
        changed = frozenset().union(*e.writes[start:])
        written = {n for n, storage in parameters.own.items() if storage in changed}
        written |= {x.serial - 1 for x in changed & self.calls.globals}  # so that all are negative
        summary = summary._replace(written=frozenset(written))
        if routine.is_assumed and summary != routine.summary:
            _, attempts = e.lessons.summaries.get(key, (summary, 0))
            if attempts > _MOST_ASSUMPTIONS:
                raise CompileError("the result of this recursive function keeps changing its form")
            e.lessons.summaries[key] = summary, attempts + 1
            e.lessons.learn([])
        routine.summary, routine.is_done = summary, True
        function.noalias = parameters.alone
        function.unbounded = {x for x in function.params if x.type is I64 and x not in e.extents}

    @contextmanager
    def _apart(self, body: Region, key: Hashable) -> Iterator[None]:
        e, calls = self.e, self.calls
        saved = e.region, e.entry, e.nesting, e.loop_depth, e.location
        outer = calls.frames, calls.routine, calls.parameters
        e.region, e.nesting, e.loop_depth, calls.frames, calls.routine = body, 0, 0, [], key
        e.entry = e.gap()
        try:
            yield
        finally:
            e.region, e.entry, e.nesting, e.loop_depth, e.location = saved
            calls.frames, calls.routine, calls.parameters = outer

    def finish(self) -> list[Function]:
        """Before the checks of the kernel itself are placed."""
        functions = [routine.function for routine in self.routines.values() if routine.is_done]
        for function in functions:
            close_gaps(function.body)
            self.calls.outside.fill_tables(function.body)
            place_checks(self.e, function, is_entry=False)
        return functions

    def linked(self, entry: Function, functions: Sequence[Function]) -> Module:
        """Each function gains a parameter for all that any of them uses of the entry's values."""
        by_name, outer = (
            {x.name: x for x in functions},
            {*entry.params, *(x for op in entry.body.ops for x in op.results)},
        )
        needed: dict[Value, None] = {}
        for function in functions:
            own = defined_in([function.body])
            used = (x for op in function.body.walk() for x in op.operands if type(x) is Value)
            needed |= {value: None for value in used if value not in own}
        if not outer.issuperset(needed):
            raise CompileError(
                "a recursive function cannot use a default that is computed at run time"
            )
        for function in (entry, *functions):
            for op in function.body.walk():
                callee = op.operands[0] if op.code is ops.CALL else None
                if isinstance(callee, Symbol) and callee.name in by_name:
                    op.operands += (*needed,)
        for function in functions:
            function.body.params += (*needed,)
            function.noalias |= entry.noalias.intersection(needed)
            function.ordered_sums = entry.ordered_sums
        module = Module({entry.name: entry, **{x.name: clone_function(x) for x in functions}})
        if self.floor is not None:
            module.add(_floor_by_budget())
        return module


def _floor_by_budget() -> Function:
    """For exported code. Where Python calls the code, the thread's real floor takes its place."""
    function = Function(STACK_FLOOR, Region(), exported=False, results=(I64,))
    b = Builder(function.body)
    here = b.convert(ops.BITCAST, b.buffer(1), I64)
    b.return_(b.sub(here, STACK_AHEAD_OF_TIME))
    return function


def _captured(values: Sequence[object]) -> Captured:
    """The variables that the nested functions among `values` read from those around them."""
    found: dict[tuple[int, str], tuple[Variables, str]] = {}
    pending = list(parts_of(list(values)))
    for value in pending:
        if not (isinstance(value, Closure) and value.enclosing):
            continue
        for name in sorted(value.body.reads.keys() - value.body.locals):
            scope = _scope_of(value.enclosing, name)
            if name in scope and (id(scope), name) not in found:
                scope[name] = value.enclosing.lookup(name)  # which makes sure that it is assigned
                found[id(scope), name] = scope, name
                pending += parts_of(scope[name])
    return list(found.values())


def _scope_of(frame: Expressions, name: str) -> Variables:
    if name in frame.inner or name in frame.body.locals:
        return frame.inner if name in frame.inner else frame.variables
    return _scope_of(frame.closure.enclosing, name) if frame.closure.enclosing else {}
