"""The language of rules: patterns, matching and replacement.

A rule needs its flags on every operation that its pattern consumes, and what it builds carries the
intersection of theirs. The operands of a commutative operation match in either order, unless both
are plain variables.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import product

from fmatic.ir import ops
from fmatic.ir.core import STRICT, Constant, Flags, Op, Value, constant
from fmatic.ir.ops import Opcode
from fmatic.ir.types import Type

Emit = Callable[[Op], Value]  # places a new operation, and gives the value that stands for it


class Variable:
    """Matches any value, or any constant; the same one wherever it appears."""

    __slots__ = ("head", "name")

    def __init__(self, name: str, *, is_constant: bool = False) -> None:
        self.name = name
        self.head = Constant if is_constant else None


class Literal:
    """Matches the constant with this number in every lane. As a bool, -1 is true."""

    __slots__ = ("_typed", "number")
    head = Constant

    def __init__(self, number: float) -> None:
        self.number = number
        self._typed: dict[Type, Constant] = {}

    def typed(self, type: Type) -> Constant:
        if type not in self._typed:
            self._typed[type] = constant(type, self.number)
        return self._typed[type]


class Node:
    """Matches the result of an operation."""

    __slots__ = ("head", "operands")

    def __init__(self, head: Opcode, *operands: Pattern | float) -> None:
        self.head = head
        self.operands = tuple(map(_as_pattern, operands))


Pattern = Variable | Literal | Node


def _as_pattern(operand: Pattern | float) -> Pattern:
    return Literal(operand) if isinstance(operand, (int, float)) else operand


def nodes(*codes: Opcode) -> list[Callable[..., Node]]:
    """For each opcode, a function that spells its pattern."""
    return [partial(Node, code) for code in codes]


class Rule:
    __slots__ = ("name", "needs", "pattern", "replacement", "when")

    def __init__(
        self,
        name: str,
        pattern: Node,
        replacement: Pattern | float,
        needs: Flags = STRICT,
        when: Callable[[Match], bool] | None = None,
    ) -> None:
        self.name = name
        self.pattern = pattern
        self.replacement = _as_pattern(replacement)
        self.needs = needs
        self.when = when


class Match(dict[Variable, Value]):
    """The values of a rule's variables, and the operations that it consumes, outermost first."""

    __slots__ = ("consumed", "rule")

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.consumed: list[Op] = []

    @property
    def type(self) -> Type:
        return self.consumed[0].result.type

    @property
    def missing(self) -> Flags:
        """The flags that the rule needs and does not have."""
        return self.rule.needs and self.rule.needs & ~shared_flags(self.consumed)

    def bind(self, node: Node, op: Op) -> bool:
        self.consumed.append(op)
        for pattern, value in zip(node.operands, op.operands, strict=True):
            if isinstance(pattern, Variable):
                fits = self.setdefault(pattern, value) is value and (
                    pattern.head is None or type(value) is Constant
                )
            elif isinstance(pattern, Literal):
                fits = value is pattern.typed(value.type)
            else:
                source = value.op
                fits = (
                    source is not None
                    and source.code is pattern.head
                    and self.bind(pattern, source)
                )
            if not fits:
                return False
        return True

    def build(self, emit: Emit) -> Value:
        return self._build(self.rule.replacement, self.type, shared_flags(self.consumed), emit)

    def _build(self, pattern: Pattern, type: Type, flags: Flags, emit: Emit) -> Value:
        if isinstance(pattern, Variable):
            return self[pattern]
        if isinstance(pattern, Literal):
            return pattern.typed(type)
        # Operands are like the result, unless one of them is a variable and so can say.
        typed = [self[operand] for operand in pattern.operands if isinstance(operand, Variable)]
        like = typed[-1].type if typed else type
        operands = [self._build(operand, like, flags, emit) for operand in pattern.operands]
        if pattern.head in CONVERSIONS:
            type = self.type
            if operands[0].type is type:
                return operands[0]
        elif pattern is not self.rule.replacement:
            type = operands[-1].type
        return emit(Op(pattern.head, operands, (type,), None, flags, self.consumed[0].location))


CONVERSIONS = frozenset((ops.SEXT, ops.ZEXT, ops.NARROW, ops.FCONVERT, ops.BITCAST))


def shared_flags(consumed: Sequence[Op]) -> Flags:
    flags = consumed[0].flags
    for op in consumed:
        if op.flags is not flags:
            flags &= op.flags
    return flags


class Rules:
    """Rules in order of preference, indexed by an operation's opcode and those of its operands."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self.rules = list(rules)
        self.codes = frozenset(rule.pattern.head for rule in self.rules)
        self._index: dict[tuple[object, ...], list[tuple[Rule, Node]]] = {}

    def fitting(self, op: Op) -> Iterator[Match]:
        """Every match at `op`, whether or not it has the flags."""
        key = op.code, *[value.op.code if value.op else type(value) for value in op.operands]
        candidates = self._index.get(key)
        if candidates is None:
            candidates = self._index[key] = [
                (rule, node)
                for rule in self.rules
                if rule.pattern.head is op.code
                for node in _orders(rule.pattern)
                if all(p.head in (None, h) for p, h in zip(node.operands, key[1:], strict=True))
            ]
        for rule, node in candidates:
            match = Match(rule)
            if match.bind(node, op) and (rule.when is None or rule.when(match)):
                yield match

    def allowed(self, op: Op) -> Iterator[Match]:
        return (match for match in self.fitting(op) if not match.missing)


def _orders(node: Node) -> Iterator[Node]:
    choices = [_orders(p) if isinstance(p, Node) else [p] for p in node.operands]
    for operands in product(*choices):
        yield Node(node.head, *operands)
        if node.head.commutes and (operands[0].head or operands[1].head):
            yield Node(node.head, operands[1], operands[0], *operands[2:])
