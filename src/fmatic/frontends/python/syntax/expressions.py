"""Evaluates expressions: while compiling where it can, and otherwise by emitting code."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from fmatic.frontends.python import callables
from fmatic.frontends.python.dialects.plain import PLAIN
from fmatic.frontends.python.numpy import products, written
from fmatic.frontends.python.numpy.creation import as_array
from fmatic.frontends.python.python_builtins import (
    condition,
    indexed,
    items_of,
    iterated,
    python_bool,
)
from fmatic.frontends.python.refusals import BadType, BadValue, NeverReturns
from fmatic.frontends.python.syntax import objects
from fmatic.frontends.python.syntax.control import Control
from fmatic.frontends.python.syntax.merges import CHOICE, Formatted, Variables, formatted
from fmatic.frontends.python.syntax.operators import (
    OPERATORS,
    folded,
    is_huge,
    limited,
    special_method,
)
from fmatic.frontends.python.values.either import by_case
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.indexing import checked, get_item, set_item
from fmatic.frontends.python.values.kinds import (
    Array,
    Container,
    Counted,
    MaybeBound,
    MaybeNone,
    Method,
    Records,
    Scalar,
    definite,
    describe,
    is_constant,
    is_number,
    is_sequence,
)
from fmatic.frontends.python.values.recipes import agreed, require_kind, snapshot
from fmatic.frontends.python.values.scalars import (
    Either,
    as_index,
    as_scalar,
    cases_of,
    static_int,
    truth,
)
from fmatic.ir import ops
from fmatic.ir.core import FALSE, TRUE, Value, i64
from fmatic.ir.errors import CompileError
from fmatic.ir.signature import Element
from fmatic.late import Late

if TYPE_CHECKING:
    from fmatic.frontends.python.containers import functions as containers
    from fmatic.frontends.python.syntax.calls import Calls, Closure
    from fmatic.frontends.python.values import records
else:
    records = Late("fmatic.frontends.python.values.records")
    containers = Late("fmatic.frontends.python.containers.functions")

_NUMERIC = {Scalar, Either, Array, int, float}
_BOUNDS = ("start", "stop", "step")

# What to write in place of the constructs that kernels lack.
_INSTEAD: dict[type[ast.AST], tuple[str, str]] = {
    ast.Dict: ("a dictionary", "Use a tuple, a named tuple or an array."),
    ast.DictComp: ("a dictionary", "Use a tuple, a named tuple or an array."),
    ast.NamedExpr: ("`:=`", "Assign on a line of its own."),
    ast.Yield: ("`yield`", "Fill an array and return it."),
    ast.YieldFrom: ("`yield`", "Fill an array and return it."),
    ast.Try: ("`try`", "Test for the fault first, or catch it around the kernel's call."),
    ast.Global: ("`global`", "Return the value, or keep it in an array."),
    ast.Nonlocal: ("`nonlocal`", "Return the value, or keep it in an array."),
    ast.Import: ("`import`", "Import at the top of the file."),
    ast.ImportFrom: ("`import`", "Import at the top of the file."),
    ast.ClassDef: ("a class", "Define a named tuple outside the kernel."),
    ast.Match: ("`match`", "Use `if` and `elif`."),
}


class Expressions(Control):
    """One call of a function. A method named for a kind of node translates that kind."""

    def __init__(self, calls: Calls, closure: Closure, variables: Variables) -> None:
        super().__init__(
            calls.e, variables, [calls.parameters, *(frame.variables for frame in calls.frames)]
        )
        self.calls = calls
        self.closure = closure
        self.dialect = calls.dialect
        self.body = closure.body
        self.inner: Variables = {}  # the variables of comprehensions
        self.given, self.start = (*variables.values(),), calls.e.steps  # as the call began
        self.node: ast.AST = self.body.node  # that is being translated

    def visit(self, node: ast.expr | ast.stmt) -> object:
        e = self.e
        e.count_step()
        outer, parent, self.node = e.location, self.node, node
        if not self.calls.is_in_library:
            e.location = self.body.location(node)
        value = getattr(self, f"_{type(node).__name__.lower()}", self._unsupported)(node)
        e.location, self.node = outer, parent
        return value

    def _unsupported(self, node: ast.AST) -> NoReturn:
        what, advice = _INSTEAD.get(type(node), ("this construct", ""))
        raise CompileError(f"{what} cannot be used in a kernel", advice=advice)

    def _constant(self, node: ast.Constant) -> object:
        return node.value

    def _joinedstr(self, node: ast.JoinedStr) -> str:
        return formatted([x for x in map(self.visit, node.values) if isinstance(x, str)])

    def _formattedvalue(self, node: ast.FormattedValue) -> str:
        """Only `print` shows a part that is known at run time. Elsewhere it stays as written."""
        value, spec = (
            self.visit(node.value),
            self.visit(node.format_spec) if node.format_spec else "",
        )
        template = f"{{0{f'!{chr(node.conversion)}' if node.conversion > 0 else ''}:{spec}}}"
        if is_constant(value) and not isinstance(value, Formatted):
            written = folded(template.format, value)
            return str(value if written is NotImplemented else written)
        text = Formatted(value if isinstance(value, str) else f"{{{ast.unparse(node.value)}}}")
        text.parts = [(snapshot(self.e, value) if isinstance(value, Array) else value, template)]
        return text

    def _name(self, node: ast.Name) -> object:
        return self.lookup(node.id)

    def lookup(self, name: str) -> object:
        if name in self.inner:
            return self.inner[name]
        if name not in self.body.locals:
            if self.closure.enclosing:
                return self.closure.enclosing.lookup(name)
            return self.calls.outside.variable(self.closure.function, name)
        if name not in self.variables:
            return self._unbound(name)
        value = self.variables[name]
        if isinstance(value, MaybeBound):
            self.e.require(value.is_given, "UnboundLocalError", f"`{name}` has not been assigned")
            return value.value
        return value

    def _unbound(self, name: str) -> NoReturn:
        """Only a loop's later rounds may find it assigned, so its first must not come here."""
        if not self.e.loop_depth:
            raise CompileError(f"`{name}` is read before it is assigned")
        self.e.require(FALSE, "UnboundLocalError", f"`{name}` has not been assigned")
        self.e.op(ops.UNREACHABLE)
        raise NeverReturns

    def items(self, nodes: Iterable[ast.expr]) -> list[object]:
        values: list[object] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += items_of(self.e, self.visit(node.value))
            else:
                values.append(self.visit(node))
        return values

    def _tuple(self, node: ast.Tuple) -> object:
        return limited(tuple(self.items(node.elts)))

    def _slice(self, node: ast.Slice) -> slice:
        parts = (node.lower, node.upper, node.step)
        return slice(*(part and definite(self.e, self.visit(part)) for part in parts))

    def bind(self, target: ast.expr, value: object, variables: Variables) -> None:
        """Assigns to a name, an element, or a tuple of those."""
        if isinstance(target, ast.Name):
            if isinstance(value, Array) and value.root.recipe and self.body.reads[target.id] > 1:
                value.root.recipe.shared = True
            variables[target.id] = self.dialect.assigned(self.e, target.id, value)
        elif isinstance(target, (ast.Tuple, ast.List)):
            for part, item in zip(target.elts, self._unpacked(target.elts, value), strict=True):
                self.bind(part.value if isinstance(part, ast.Starred) else part, item, variables)
        else:
            self.store(*self.place(target), value)

    def _unpacked(self, targets: Sequence[ast.expr], value: object) -> Sequence[object]:
        value = definite(self.e, value)
        stars = [n for n, target in enumerate(targets) if isinstance(target, ast.Starred)]
        if isinstance(value, Array) and value.rank and not stars:
            count = agreed(self.e, value.shape[0], i64(len(targets)), "unpacking")
            value = value.viewed((count, *value.shape[1:]), value.steps)
        if isinstance(value, Container) and not stars and (found := iterated(self.e, value)):
            assert isinstance(found, Counted)
            value = Counted(agreed(self.e, found.count, i64(len(targets)), "unpacking"), found.item)
        items = list(items_of(self.e, value))
        spare = len(items) - len(targets) + 1
        if spare < 0 or (not stars and spare != 1):
            raise BadValue(f"{len(items)} values cannot be unpacked into {len(targets)} targets")
        for star in stars:
            items[star : star + spare] = [items[star : star + spare]]
        return items

    def place(self, target: ast.expr) -> tuple[object, object]:
        """What a target that is no name assigns to, and with which subscript."""
        if isinstance(target, ast.Subscript):
            return self._field_or(*self._subscripting(target))
        if isinstance(target, ast.Attribute) and target.attr in ("real", "imag"):
            return self._attribute(target), ...
        if isinstance(target, ast.Attribute) and type(owner := self.visit(target.value)) is Records:
            return self._field_or(owner, target.attr)
        raise CompileError("a kernel cannot assign to an attribute", advice="Use an array.")

    def _field_or(self, owner: object, key: object) -> tuple[object, object]:
        if not (isinstance(owner, Records) and isinstance(key, str)):
            return owner, key
        field = records.field(self.e, owner, key)
        return field, () if isinstance(field, Array) and not field.rank else ...

    def store(self, owner: object, key: object, value: object) -> None:
        value = definite(self.e, value)
        if isinstance(owner, Container) or self.e.lessons.origin(owner):
            containers.store(self.calls, owner, key, value)
            return
        if isinstance(owner, Records) and type(value) is tuple:
            picked = records.in_place(self.e, owner, key)
            for name, item in records.fields_for(owner, value):
                self.store(*self._field_or(picked, name), item)
            return
        if isinstance(owner, Records):
            records.store(self.e, owner, key, value)
            return
        if not isinstance(owner, Array):
            advice = "Make it an array, with `np.array` or `np.zeros`."
            raise BadType(f"a kernel cannot change an item of {describe(owner)}", advice=advice)
        set_item(self.e, owner, key, self.stored(value, owner))

    def stored(self, value: object, target: Array) -> object:
        """What an element of `target` gets when `value` is assigned to it."""
        if isinstance(value, Scalar) or is_number(value):
            require_kind(target, Element.i64 if type(value) is int else as_scalar(value).element)
        return self.dialect.stored(self.e, value, target.element)

    def _lambda(self, node: ast.Lambda | ast.FunctionDef) -> object:
        return self.calls.nested(self, node)

    def _attribute(self, node: ast.Attribute) -> object:
        owner, name = definite(self.e, self.visit(node.value)), node.attr
        if isinstance(owner, Records):
            return records.attribute(self.e, owner, name, self.dialect is not PLAIN)
        if isinstance(owner, (Container, list)) or self.e.lessons.origin(owner):
            return containers.method(self.calls, owner, name)
        if isinstance(owner, (Scalar, Array)) or is_number(owner):
            operand = owner if isinstance(owner, Array) else as_scalar(owner)
            if isinstance(operand, Either) and name in ("real", "imag"):
                part = partial(callables.ATTRIBUTES[name], self.e)
                return by_case(self.e, lambda x: as_scalar(part(x)), [operand])
            if name in callables.ATTRIBUTES:
                return callables.ATTRIBUTES[name](self.e, operand)
            if name in callables.METHODS:
                return Method(callables.METHODS[name], operand, name)
        elif not isinstance(owner, (tuple, list, Counted, slice)):
            return self.calls.outside.attribute(owner, name)
        elif name in (_BOUNDS if isinstance(owner, slice) else getattr(owner, "_fields", ())):
            return getattr(owner, name)
        elif hasattr(owner, "_fields") and hasattr(type(owner), name):
            return self.calls.member(owner, name)
        advice = ""
        if isinstance(owner, Array) and hasattr(list, name):
            advice = "A list that is passed in becomes an array. Change a copy, from `list(...)`."
        raise BadType(f"in a kernel, {describe(owner)} has no `{name}`", advice=advice)

    def _subscript(self, node: ast.Subscript) -> object:
        return self.subscripted(*self._subscripting(node))

    def _subscripting(self, node: ast.Subscript) -> tuple[object, object]:
        owner, key = (definite(self.e, self.visit(x)) for x in (node.value, node.slice))
        if type(key) is not tuple and not isinstance(key, Container):
            return owner, key

        def part(item: object) -> object:
            is_list = isinstance(item, Container)
            return containers.as_subscript(self.e, item) if is_list else definite(self.e, item)

        return owner, tuple(map(part, key)) if type(key) is tuple else part(key)

    def subscripted(self, owner: object, key: object) -> object:
        e, calls = self.e, self.calls
        if owner is np.mgrid:
            return self.calls.call(Method(written.GRID, written.grid_slices(key), "mgrid"), [], {})
        if isinstance(owner, Records):
            return records.subscripted(e, owner, key)
        if (item := self.special(owner, "__getitem__", key)) is not NotImplemented:
            return item
        if isinstance(owner, Array) or (isinstance(owner, Scalar) and not owner.weak):
            return get_item(e, as_array(e, owner), key)
        if isinstance(owner, Container) or (isinstance(key, slice) and isinstance(owner, Counted)):
            return containers.subscripted(self.calls, owner, key)
        if isinstance(owner, list) and isinstance(key, slice):
            late = partial(containers.subscripted, calls, owner, key)
            return calls.new_list(calls.early_or_late(partial(_sliced, e, owner, key), late))
        if is_sequence(owner) and isinstance(key, slice):
            return _sliced(e, owner, key)
        if is_sequence(owner) and isinstance(key, Scalar):
            branching = partial(self._picked, owner, key)
            return calls.early_or_late(partial(indexed, e, owner, key), branching)
        if is_sequence(owner) or isinstance(owner, Counted):
            return indexed(e, owner, key)
        if type(owner) is dict and is_constant(key) and isinstance(key, Hashable):
            return self.calls.outside.item(owner, key)
        raise BadType(f"{describe(owner)} cannot be indexed with {describe(key)}")

    def _picked(self, items: Sequence[object], key: object) -> object:
        """By bisection, in branches."""
        position = checked(self.e, as_index(self.e, key), i64(len(items)), 0)

        def among(low: int, high: int) -> object:
            if high - low == 1:
                return items[low]
            middle = (low + high) // 2
            is_low = self.e.compare(ops.SLT, position, i64(middle))
            return self.choose(is_low, partial(among, low, middle), partial(among, middle, high))

        return among(0, len(items))

    def _call(self, node: ast.Call) -> object:
        function, arguments = self.visit(node.func), self.items(node.args)
        return self.calls.call(function, arguments, self.keywords(node))

    def keywords(self, node: ast.Call) -> Mapping[str, object]:
        if any(keyword.arg is None for keyword in node.keywords):
            raise CompileError("`**` cannot be used in a kernel", advice="Name each argument.")
        return {keyword.arg or "": self.visit(keyword.value) for keyword in node.keywords}

    def _unaryop(self, node: ast.UnaryOp) -> object:
        if isinstance(node.op, ast.Not):
            return python_bool(self.negated(self.test(node.operand)))
        return self.operate(node.op, self.visit(node.operand))

    def negated(self, test: Value) -> Value:
        return FALSE if test is TRUE else TRUE if test is FALSE else self.e.invert(test)

    def _binop(self, node: ast.BinOp) -> object:
        chain = [node]  # a long sum leans left, and would exhaust the stack
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        value = self.visit(chain[-1].left)
        for link in reversed(chain):
            value = self.operate(link.op, value, self.visit(link.right))
        return value

    def special(self, owner: object, name: str, *arguments: object) -> object:
        """What the method `name` gives, if the class of `owner` defines it in Python."""
        method = special_method(owner, name)
        return self.calls.call(method, [owner, *arguments], {}) if method else NotImplemented

    def operate(self, op: ast.AST, *values: Any) -> object:
        if not _NUMERIC.issuperset(map(type, values)):
            result = objects.operate(self, op, values)
            if result is not NotImplemented:
                return result
        if isinstance(op, ast.MatMult):
            return products.numpy_matmul(self.e, *values)
        name, function = OPERATORS[type(op)]
        is_known = all(map(is_constant, values))
        if is_known and self.dialect.folds(function, values) and not is_huge(name, values):
            result = folded(function, *values)
            if result is not NotImplemented:
                return result
        if name in ("equal", "not_equal") and any(x is None or type(x) is str for x in values):
            return name == "not_equal"
        return self.dialect.operator(self.e, name, *values)

    def _compare(self, node: ast.Compare) -> object:
        def from_link(place: int, left: object) -> object:
            given = node.comparators[place]
            if isinstance(given, ast.Set) and isinstance(node.ops[place], (ast.In, ast.NotIn)):
                given = ast.copy_location(ast.Tuple(given.elts), given)  # which needs no table
            right = self.visit(given)
            result = self._related(node.ops[place], left, right)
            if place + 1 == len(node.ops):
                return result
            holds = condition(self.e, result)
            return self.choose(holds, lambda: from_link(place + 1, right), lambda: False)

        return from_link(0, self.visit(node.left))

    def _related(self, op: ast.cmpop, left: object, right: object) -> object:
        if isinstance(op, (ast.Is, ast.IsNot)):
            same = self._identical(*sorted((left, right), key=is_constant))
            return python_bool(same if isinstance(op, ast.Is) else self.negated(same))
        if not isinstance(op, (ast.In, ast.NotIn)):
            return self.operate(op, left, right)
        found = objects.contains(self, right, left)
        return python_bool(found if isinstance(op, ast.In) else self.negated(found))

    def _identical(self, value: object, known: object) -> Value:
        if isinstance(value, MaybeNone) and known is None:
            return self.e.invert(value.is_given)
        if isinstance(value, MaybeNone):
            return objects.joined(
                self.e, ops.AND, [value.is_given, self._identical(value.value, known)]
            )
        is_flag = isinstance(known, (bool, np.bool))
        if not is_constant(known) or (
            isinstance(value, Scalar) and is_number(known) and not is_flag
        ):
            raise CompileError(
                "in a kernel, `is` compares only with None, True, False and other constant objects",
                advice="Compare numbers, and members of an `IntEnum`, with `==`.",
            )
        if not (isinstance(value, Scalar) and is_flag):
            return TRUE if value is known else FALSE
        kind = Element.bool, isinstance(known, bool)
        has_type = [case.when for case in cases_of(value) if (case.element, case.weak) == kind]
        is_set = truth(self.e, value)
        tests = [*has_type, is_set if known else self.negated(is_set)]
        return objects.joined(self.e, ops.AND, tests) if has_type else FALSE

    def holds(self, value: object) -> Value:
        """Whether `value` is true."""
        if isinstance(value, MaybeNone):
            return condition(
                self.e,
                self.choose(
                    value.is_given, lambda: python_bool(self.holds(value.value)), lambda: False
                ),
            )
        for name in ("__bool__", "__len__") if is_sequence(value) else ():
            if (answer := self.special(value, name)) is not NotImplemented:
                return condition(self.e, answer)
        return condition(self.e, value)

    def choose(
        self, test: Value, then: Callable[[], object], other: Callable[[], object]
    ) -> object:
        """`then() if test else other()`."""

        def arm(compute: Callable[[], object]) -> None:
            self.variables[CHOICE] = compute()

        choice = frozenset([CHOICE])
        self.branch(
            test, [partial(arm, then), partial(arm, other)], choice, choice | {*self.variables}
        )
        if self.e.terminated:
            raise NeverReturns
        return self.variables.pop(CHOICE)

    def _ifexp(self, node: ast.IfExp) -> object:
        then, other = (partial(self.visit, arm) for arm in (node.body, node.orelse))
        return self.choose(self.test(node.test), then, other)

    def test(self, node: ast.expr) -> Value:
        """Whether `node` is true, where its value does not matter."""
        value = self._boolop(node, True) if isinstance(node, ast.BoolOp) else self.visit(node)
        return self.holds(value)

    def _boolop(self, node: ast.BoolOp, is_test: bool = False, place: int = 0) -> object:
        operand = node.values[place]
        value = python_bool(self.test(operand)) if is_test else self.visit(operand)
        if place + 1 == len(node.values):
            return value
        is_and = isinstance(node.op, ast.And)
        decided = not is_and if is_test else value
        if isinstance(decided, MaybeNone) and not is_and:
            decided = decided.value
        arms = [lambda: self._boolop(node, is_test, place + 1), lambda: decided]
        return self.choose(self.holds(value), *(arms if is_and else arms[::-1]))


def _sliced(e: Emitter, items: Sequence[object], key: slice) -> object:
    bounds, what = (key.start, key.stop, key.step), "the bound of a tuple's slice"
    return items[slice(*(x if x is None else static_int(e, x, what) for x in bounds))]
