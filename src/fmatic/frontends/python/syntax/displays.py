"""Expressions that make lists and sets: displays, comprehensions and repetition.

A list is Python's own, with its items known one by one, until it turns out that it changes or that
only the running kernel knows its length. `containers/lessons.py` says what happens then.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from fmatic.frontends.python.numpy.creation import collected
from fmatic.frontends.python.python_builtins import items_of, iterated
from fmatic.frontends.python.syntax.control import Action, Exit
from fmatic.frontends.python.syntax.expressions import Expressions
from fmatic.frontends.python.syntax.operators import limited
from fmatic.frontends.python.values.kinds import Counted, Scalar, is_number
from fmatic.frontends.python.values.recipes import load
from fmatic.ir import ops
from fmatic.ir.core import Op, Value, known_int
from fmatic.late import Late

if TYPE_CHECKING:
    from fmatic.frontends.python.containers import functions as containers
else:
    containers = Late("fmatic.frontends.python.containers.functions")

Comprehension = ast.ListComp | ast.GeneratorExp | ast.SetComp
_NO_NAMES = frozenset[str]()


class Displays(Expressions):
    def _list(self, node: ast.List) -> object:
        return self.calls.new_list(limited(self.items(node.elts)))

    def _set(self, node: ast.Set) -> object:
        return containers.made(self.calls, set, self.items(node.elts))

    def _listcomp(self, node: Comprehension) -> object:
        source = iterated(self.e, self.visit(node.generators[0].iter))
        outer, self.inner = self.inner, dict(self.inner)
        known, filled = (partial(way, node, source) for way in (self._known, self._filled))
        is_set = isinstance(node, ast.SetComp)
        values = filled() if is_set else self.calls.early_or_late(known, filled)
        self.inner = outer
        return self.calls.new_list(values)

    _generatorexp = _setcomp = _listcomp

    def _known(self, node: Comprehension, source: Counted | Sequence[object]) -> object:
        first, *others = node.generators
        count = known_int(source.count) if isinstance(source, Counted) else 0
        if isinstance(source, Counted) and count is None and not (others or first.ifs):
            return self._stored(node.elt, first.target, source)
        return self._comprehended(node.elt, node.generators, source)

    def _stored(self, item: ast.expr, target: ast.expr, source: Counted) -> Counted:
        """A comprehension of numbers whose length is known only at run time."""

        def compute(position: Value) -> object:
            self.bind(target, source.item(position), self.inner)
            value = self.visit(item)
            if not (isinstance(value, Scalar) or is_number(value)):
                raise self.e.unknown(source.count, "the number of these items must be known")
            return value

        numbers, weak = collected(self.e, Counted(source.count, compute))
        self._require_no_longer(source)

        def read(position: Value) -> Scalar:
            return Scalar(numbers.element, *load(self.e, numbers, [position]).parts, weak=weak)

        return Counted(source.count, read, [numbers])

    def _comprehended(
        self, item: ast.expr, loops: Sequence[ast.comprehension], source: object
    ) -> list[object]:
        values = []
        for value in items_of(self.e, source):
            self.bind(loops[0].target, value, self.inner)
            if not all(map(self._passes, loops[0].ifs)):
                continue
            if loops[1:]:
                values += self._comprehended(item, loops[1:], self.visit(loops[1].iter))
            else:
                values.append(self.visit(item))
        return values

    def _passes(self, test: ast.expr) -> bool:
        known = known_int(holds := self.test(test))
        if known is None:
            raise self.e.unknown(holds, "this condition must be known when compiling")
        return bool(known)

    def _filled(self, node: Comprehension, source: Counted | Sequence[object]) -> object:
        """As the loops and branches that the comprehension stands for."""
        is_set = isinstance(node, ast.SetComp)
        result = containers.made(self.calls, set if is_set else list)

        def add() -> None:
            containers.call(self.calls, "add" if is_set else "append", result, self.visit(node.elt))

        action: Action = add
        for number, loop in reversed(list(enumerate(node.generators))):
            for test in reversed(loop.ifs):
                action = partial(self._only_if, test, action)
            action = partial(self._for_each, loop, None if number else source, action)
        action()
        return result

    def _only_if(self, test: ast.expr, action: Action) -> None:
        self.branch(self.test(test), [action, lambda: None], _NO_NAMES, _NO_NAMES)

    def _for_each(
        self, loop: ast.comprehension, given: Counted | Sequence[object] | None, action: Action
    ) -> None:
        items = iterated(self.e, self.visit(loop.iter)) if given is None else given

        def each(item: object) -> None:
            self.bind(loop.target, item, self.inner)
            action()

        if isinstance(items, Counted):
            self._counting(loop, items, each)
        for item in () if isinstance(items, Counted) else items:
            each(item)

    def _counting(self, key: object, items: Counted, each: Callable[[object], None]) -> None:
        def body(op: Op, again: list[Exit]) -> None:
            each(items.item(op.regions[0].params[0]))

        begin = partial(self.e.counting, items.count)
        self.loop(key, begin, body, lambda: lambda: None, _NO_NAMES, _NO_NAMES)
        self._require_no_longer(items)

    def _require_no_longer(self, items: Counted) -> None:
        """Python would have gone on into the items that were appended meanwhile."""
        if items.recount and not self.e.terminated:
            fits = self.e.compare(ops.SLE, items.recount(), items.count)
            message = "the list got longer during a comprehension over it"
            self.e.require(fits, "RuntimeError", message)
