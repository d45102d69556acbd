"""Checks that a module is well formed: typing, attributes, dominance and control flow."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from fmatic.ir import ops
from fmatic.ir.core import (
    Access,
    Constant,
    Function,
    Loop,
    Module,
    Op,
    Passing,
    Region,
    Site,
    Symbol,
    Table,
    Value,
)
from fmatic.ir.errors import CompileError
from fmatic.ir.ops import Effect, Opcode
from fmatic.ir.types import BOOL, F32, F64, I32, I64, PTR, Type

Types = tuple[Type, ...]


class MalformedError(CompileError):
    """IR that breaks a rule. From a pass it is a bug; from a text file it is the user's."""


def verify(module: Module, only: Function | None = None) -> None:
    seen: set[Op | Value] = set()
    for name, function in [(only.name, only)] if only else module.functions.items():
        if name != function.name:
            raise MalformedError(f"@{function.name} is listed as @{name}")
        if not function.noalias <= {param for param in function.params if param.type is PTR}:
            raise MalformedError(f"in @{name}, only pointer parameters can be `noalias`")
        _Verifier(module, function, seen).region(function.body, None)


def types_of(values: Iterable[Value]) -> Types:
    return tuple([value.type for value in values])


def spelled(types: Types) -> str:
    return f"({', '.join(type.name for type in types)})"


class _Verifier:
    def __init__(self, module: Module, function: Function, seen: set[Op | Value]) -> None:
        self.module = module
        self.function = function
        self.seen = seen
        self.visible: set[Value] = set()
        self.enclosing: set[Op] = set()

    def error(self, op: Op | None, problem: str) -> MalformedError:
        subject = f"`{op.code.name}`" if op else "the body"
        return MalformedError(
            f"in @{self.function.name}, {subject} {problem}", op.location if op else None
        )

    def region(self, region: Region, owner: Op | None) -> None:
        if not region.ops or region.ops[-1].code.effect is not Effect.TERMINATOR:
            raise self.error(owner, "has a region that does not end with a terminator")
        if any(param.op is not None or param in self.seen for param in region.params):
            raise self.error(owner, "has a parameter that is defined elsewhere too")
        self.seen.update(region.params)
        self.visible.update(region.params)
        for op in region.ops:
            self.operation(op)
            if op.code.effect is Effect.TERMINATOR:
                if op is not region.ops[-1]:
                    raise self.error(op, "must be the last operation of its region")
                self.terminator(op, owner)
            self.visible.update(op.results)
        self.visible.difference_update(region.params, *(op.results for op in region.ops))

    def operation(self, op: Op) -> None:
        code = op.code
        if op in self.seen or any(result.op is not op for result in op.results):
            raise self.error(op, "stands in two places, or has another operation's result")
        self.seen.add(op)
        for position, value in enumerate(op.operands):
            if value not in self.visible and type(value) not in (Constant, Table, Symbol):
                origin = f"`{value.op.code.name}`" if value.op else "a parameter"
                raise self.error(op, f"cannot see its operand {position}, made by {origin}")
        operands, results = types_of(op.operands), types_of(op.results)
        if not _is_well_typed(code, operands, results):
            given = f"{spelled(operands)} -> {spelled(results)}"
            raise self.error(op, f"cannot be {given}: its typing is `{code.typing}`")
        if not _ATTRIBUTES.get(code, _has_none)(op):
            raise self.error(op, f"on {spelled(operands)} cannot have the attribute {op.attr!r}")
        if code is ops.CALL:
            self.call(op)
        if code.effect is Effect.NESTED or op.regions:
            self.nested(op)

    def call(self, op: Op) -> None:
        pointer = op.operands[0]
        callee = self.module.functions.get(pointer.name) if isinstance(pointer, Symbol) else None
        if callee is not None and (op.attr, callee.passing) == (None, None):
            self.match(op, "passes", op.operands[1:], types_of(callee.params))
            self.match(op, "gives", op.results, callee.results)

    def nested(self, op: Op) -> None:
        count = 2 if op.code is ops.IF else int(op.code.effect is Effect.NESTED)
        if len(op.regions) != count:
            raise self.error(op, f"has {len(op.regions)} regions, and needs {count}")
        if op.code is ops.FOR:
            self.match(op, "gives", op.results, types_of(op.operands[1:]))
            if op.attr.ways and not _can_have_ways(op):
                raise self.error(op, "may keep only 4 or 8 ways, of one sum from 0")
        self.enclosing.add(op)
        for region in op.regions:
            expected = () if op.code is ops.IF else types_of(op.operands)
            if op.code in ops.DERIVING:
                count = len(region.params)
                if not count or len(expected) % count or set(expected) != {PTR}:
                    raise self.error(op, "needs a pointer for each parameter, in each direction")
                expected = expected[:count]
            self.match(op, "has the parameters", region.params, expected)
            self.region(region, op)
        self.enclosing.remove(op)

    def terminator(self, op: Op, owner: Op | None) -> None:
        if op.code is ops.RETURN:
            self.match(op, "passes", op.operands, self.function.results)
        elif op.code is ops.YIELD:
            if owner is None:
                raise self.error(op, "cannot end a function: write `return`")
            self.match(op, "passes", op.operands, types_of(owner.results))
        elif op.code is ops.JUMP:
            target = op.attr
            if target not in self.enclosing or target.code not in (ops.LOOP, ops.BLOCK):
                raise self.error(op, "must go to a `loop` or `block` that encloses it")
            expected = target.operands if target.code is ops.LOOP else target.results
            self.match(op, "passes", op.operands, types_of(expected))

    def match(self, op: Op, verb: str, values: Sequence[Value], expected: Types) -> None:
        if types_of(values) != expected:
            given = spelled(types_of(values))
            raise self.error(op, f"{verb} {given} where {spelled(expected)} is needed")


_LETTERS: dict[str, Callable[[Type], bool]] = {
    **dict.fromkeys("TWe", lambda t: True),
    **dict.fromkeys("HG", lambda t: t.is_float),
    **dict.fromkeys("LJ", lambda t: t.is_int or t.element is BOOL),
    "F": lambda t: t.element in (F32, F64),
    "I": lambda t: t.is_int,
    "C": lambda t: not t.is_float,
    "V": lambda t: t.lanes > 1,
    "M": lambda t: t.element is BOOL,
}


@lru_cache(maxsize=4096)
def _is_well_typed(code: Opcode, operands: Types, results: Types) -> bool:
    bound: dict[str, Type] = {}
    for side, types in zip(code.typing.split("->"), (operands, results), strict=True):
        letters = side.split()
        if letters[-1:] == ["*"]:
            letters.pop()
            types = types[: len(letters)]
        if len(letters) != len(types):
            return False
        for letter, type in zip(letters, types, strict=True):
            if letter not in _LETTERS:
                if letter != type.name:
                    return False
            elif not _LETTERS[letter](type) or bound.setdefault(letter, type) is not type:
                return False
    if "e" in bound and bound["e"] is not bound["V"].element:
        return False
    if len({type.lanes for letter, type in bound.items() if letter not in "VeW"}) > 1:
        return False
    return code not in _CONDITIONS or _CONDITIONS[code](operands + results)


def _lie_in_memory(types: Types) -> bool:
    return all(type.element is not BOOL for type in types)


def _widens(types: Types) -> bool:
    return types[0].bits < types[1].bits


# What a typing cannot say, of the operands' types followed by the results'.
_CONDITIONS: dict[Opcode, Callable[[Types], bool]] = {
    ops.MATH: lambda t: len(set(t)) == 1,
    ops.SEXT: _widens,
    ops.ZEXT: _widens,
    ops.NARROW: lambda t: t[0].bits > t[1].bits > 1,
    ops.FCONVERT: lambda t: t[0].bits != t[1].bits,
    ops.BITCAST: lambda t: t[0].size == t[1].size and _lie_in_memory(t),
    ops.SHUFFLE: lambda t: t[2].element is t[0].element and t[2].lanes > 1,
    ops.ELEMENT: lambda t: len(t) % 2 == 0 and set(t[1:-1]) <= {I64},
    ops.LOAD: _lie_in_memory,
    ops.STORE: _lie_in_memory,
    ops.MASKED_LOAD: lambda t: t[2].element is not BOOL,
    ops.MASKED_STORE: lambda t: t[1].element is not BOOL,
    ops.GATHER: lambda t: t[3].element is not BOOL and t[1].element in (I32, I64),
    ops.SCATTER: lambda t: t[1].element is not BOOL and t[2].element in (I32, I64),
}


def _has_none(op: Op) -> bool:
    return op.attr is None


def _has_lane(op: Op) -> bool:
    return isinstance(op.attr, int) and 0 <= op.attr < op.operands[0].type.lanes


def _has_picks(op: Op) -> bool:
    return (
        isinstance(op.attr, tuple)
        and len(op.attr) == op.result.type.lanes
        and all(-1 <= pick < 2 * op.operands[0].type.lanes for pick in op.attr)
    )


def _describes(passing: object, arguments: Sequence[Value]) -> bool:
    return isinstance(passing, Passing) and len(passing.roles) == len(arguments)


_ATTRIBUTES: dict[Opcode, Callable[[Op], bool]] = {
    **dict.fromkeys(ops.ACCESSES, lambda op: isinstance(op.attr, Access)),
    ops.EXTRACT: _has_lane,
    ops.INSERT: _has_lane,
    ops.SHUFFLE: _has_picks,
    ops.MATH: lambda op: ops.ELEMENTARY.get(op.attr) == len(op.operands),
    ops.CALL: lambda op: op.attr is None or _describes(op.attr, op.operands[1:]),
    ops.CHECK: lambda op: isinstance(op.attr, Site),
    ops.IF: lambda op: op.attr is None or isinstance(op.attr, Site),
    ops.FOR: lambda op: isinstance(op.attr, Loop),
    ops.JUMP: lambda op: isinstance(op.attr, Op),
}


def _can_have_ways(loop: Op) -> bool:
    firsts = loop.operands[1:]
    starts_at_zero = [type(v) is Constant and v.type.is_float and not any(v.data) for v in firsts]
    return loop.attr.ways in (4, 8) and starts_at_zero == [True]
