"""Calls. A callee is built in line where it can be, so that its memrefs stay known."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import FunctionType, SymbolRefAttr
from xdsl.ir import Attribute, Operation

from fmatic.frontends.mlir import attributes as attrs
from fmatic.frontends.mlir.dialects.branches import evaluate_region, run_region
from fmatic.frontends.mlir.lanes import Shuffler
from fmatic.frontends.mlir.tensors.values import is_tensor
from fmatic.frontends.mlir.text.source import MAX_OPERATIONS
from fmatic.frontends.mlir.translation import Data, Handler, Translation, flat_types
from fmatic.ir.core import Function, Region, Symbol, Value
from fmatic.ir.errors import CompileError, Location
from fmatic.ir.types import Type

_INLINED_DEPTH = 8
_INLINED_OPERATIONS = 20_000


def definition(t: Translation, name: str, user: Location | None = None) -> Operation:
    function = t.source.definition(name, "func", user)
    if not (function.regions and function.regions[0].blocks):
        raise CompileError(f"`@{name}` has no body", user or t.source.at(function))
    return function


def result_types(function: Operation) -> Sequence[Attribute]:
    return attrs.required(function, "function_type", FunctionType).outputs.data


def require_returned(function: Operation, end: Operation) -> None:
    if end.name not in ("func.return", "util.return") or tuple(end.operand_types) != tuple(
        result_types(function)
    ):
        raise CompileError("the function must return values of the types that it declares")


def _symbol(name: str) -> str:
    """Apart from the exported function, whose parameters differ, and from the C library."""
    return f"{name}.body"


def _scalar_types(types: Iterable[Attribute]) -> list[Type]:
    return [type.element for type in flat_types(types) for _ in range(type.lanes)]


def _unpacked(t: Translation, values: Iterable[Value]) -> list[Value]:
    return [t.b.extract(value, lane) for value in values for lane in range(value.type.lanes)]


def _packed(t: Translation, scalars: Sequence[Value], types: Sequence[Attribute]) -> Data:
    shuffler, flat = Shuffler(t.b), []
    places = shuffler.places(list(scalars), [len(scalars)])
    for type in flat_types(types):
        flat += shuffler.rows(places[: type.lanes])
        places = places[type.lanes :]
    return t.rebuild(flat, types)


def _call(t: Translation, op: Operation) -> Data:
    name = attrs.required(op, "callee", SymbolRefAttr).root_reference.data
    callee = definition(t, name, t.b.location)
    if attrs.optional(callee, "function_type") != FunctionType.from_lists(
        op.operand_types, op.result_types
    ):
        raise CompileError(f"the types differ from those that `@{name}` declares")
    is_large = len(t.callers) > _INLINED_DEPTH or t.inlined > _INLINED_OPERATIONS
    has_tensors = any(map(is_tensor, (*op.operands, *op.results)))
    if has_tensors and t.inlined > MAX_OPERATIONS:
        raise CompileError(f"its callees on tensors come to over {MAX_OPERATIONS:,} operations")
    if name in t.callers or (is_large and not has_tensors):
        t.called.append(name)
        arguments = _unpacked(t, t.flatten(op.operands))
        t.symbols.add(symbol := Symbol(_symbol(name)))
        results = t.b.call(symbol, arguments, _scalar_types(op.result_types))
        return _packed(t, results, op.result_types)
    t.inlined += sum(1 for _ in callee.walk())
    t.callers.append(name)
    t.memory.calls.append(op)
    returned = evaluate_region(t, callee.regions[0], t.data(op.operands), op.result_types)
    t.memory.calls.pop()
    t.callers.pop()
    return returned


def callees(t: Translation) -> list[Function]:
    """A body for each function that is really called."""
    built: dict[str, Function] = {}
    while t.called:
        name = t.called.pop()
        if name not in built:
            built[name] = _callee(t, name)
    return list(built.values())


def _callee(t: Translation, name: str) -> Function:
    function = definition(t, name)
    types = function.regions[0].blocks[0].arg_types

    def leave(end: Operation) -> None:
        require_returned(function, end)
        t.b.return_(*_unpacked(t, t.flatten(end.operands)))

    with t.at(function):
        body = t.b.region = Region(_scalar_types(types))
        t.callers = [name]
        run_region(t, function.regions[0], _packed(t, body.params, types), leave)
        results = tuple(_scalar_types(result_types(function)))
    return Function(_symbol(name), body, results, exported=False)


HANDLERS: dict[str, Handler] = {"func.call": _call, "util.call": _call}
