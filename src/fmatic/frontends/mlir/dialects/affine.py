"""Affine maps, and the `affine` dialect."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import islice

from xdsl.dialects.builtin import AffineSetAttr
from xdsl.ir import Operation, SSAValue
from xdsl.ir import affine as expr

from fmatic.frontends.mlir import attributes as attrs
from fmatic.frontends.mlir.dialects import transfers
from fmatic.frontends.mlir.dialects.control import Range, carrying, conditional, over_ranges
from fmatic.frontends.mlir.formulas import Calculator, combiner, identity
from fmatic.frontends.mlir.text.region_syntax import REDUCTIONS
from fmatic.frontends.mlir.translation import Data, Handler, Translation
from fmatic.frontends.mlir.views import ZERO, Values
from fmatic.ir import ops
from fmatic.ir.core import TRUE, Value, i64
from fmatic.ir.ops import Opcode


def _floor(b: Calculator, x: Value, y: Value) -> Value:
    return b.compute("arith.floordivsi", x, y)


def _modulo(b: Calculator, x: Value, y: Value) -> Value:
    return b.sub(x, b.mul(_floor(b, x, y), y))


_OPERATORS: dict[expr.AffineBinaryOpKind, Callable[[Calculator, Value, Value], Value]] = {
    expr.AffineBinaryOpKind.Add: lambda b, x, y: b.add(x, y),
    expr.AffineBinaryOpKind.Mul: lambda b, x, y: b.mul(x, y),
    expr.AffineBinaryOpKind.FloorDiv: _floor,
    expr.AffineBinaryOpKind.CeilDiv: lambda b, x, y: _floor(b, b.add(x, b.sub(y, 1)), y),
    expr.AffineBinaryOpKind.Mod: _modulo,
}


def evaluate(b: Calculator, node: expr.AffineExpr, inputs: Values, dimensions: int) -> Value:
    """`inputs` are the dimensions, and then the symbols."""
    if isinstance(node, expr.AffineBinaryOpExpr):
        sides = (evaluate(b, side, inputs, dimensions) for side in (node.lhs, node.rhs))
        return _OPERATORS[node.kind](b, *sides)
    if isinstance(node, expr.AffineConstantExpr):
        return i64(node.value)
    if isinstance(node, expr.AffineSymExpr):
        return inputs[dimensions + node.position]
    assert isinstance(node, expr.AffineDimExpr)
    return inputs[node.position]


def apply_map(b: Calculator, map: expr.AffineMap, inputs: Values) -> list[Value]:
    if len(inputs) != _arity(map):
        raise ValueError("a map has other inputs than it is given")
    return [evaluate(b, result, inputs, map.num_dims) for result in map.results]


def _arity(map: expr.AffineMap) -> int:
    return map.num_dims + map.num_symbols


def _results(t: Translation, op: Operation, operands: Sequence[SSAValue]) -> list[Value]:
    return apply_map(t.b, attrs.affine_map(op, "map"), t.scalars(operands))


def _extreme(code: Opcode, t: Translation, op: Operation) -> Data:
    return [[reduce(partial(t.b, code), _results(t, op, op.operands))]]


def _bounds(t: Translation, op: Operation, name: str) -> tuple[Values, Values, int]:
    """The results of a loop's lower and upper maps, and the number of operands that they take."""
    lower, upper = attrs.affine_map(op, f"lower{name}"), attrs.affine_map(op, f"upper{name}")
    middle, end = _arity(lower), _arity(lower) + _arity(upper)
    inputs = t.scalars(op.operands[:end])
    return apply_map(t.b, lower, inputs[:middle]), apply_map(t.b, upper, inputs[middle:]), end


def _range(b: Calculator, lower: Values, upper: Values, step: int) -> Range:
    return Range(
        reduce(partial(b, ops.SMAX), lower), reduce(partial(b, ops.SMIN), upper), i64(step)
    )


def _for(t: Translation, op: Operation) -> Data:
    lower, upper, used = _bounds(t, op, "BoundMap")
    return carrying(t, op, _range(t.b, lower, upper, attrs.integer(op, "step")), used)


def _parallel(t: Translation, op: Operation) -> Data:
    lower, upper = map(iter, _bounds(t, op, "BoundsMap")[:2])
    names = "lowerBoundsGroups", "upperBoundsGroups", "steps"
    ranges = [
        _range(t.b, [*islice(lower, below)], [*islice(upper, above)], step)
        for below, above, step in zip(*(attrs.listed(op, name) for name in names), strict=True)
    ]
    kinds = [REDUCTIONS[number] for number in attrs.listed(op, "reductions")]

    def combine(end: Operation, totals: Values) -> Values:
        terms = zip(kinds, totals, t.scalars(end.operands), strict=True)
        return [t.b.compute(combiner(kind, x.type.element), total, x) for kind, total, x in terms]

    initial = list(map(identity, kinds, map(attrs.element_of, op.result_types)))
    return [[total] for total in over_ranges(t, op.regions[0].block, ranges, initial, combine)]


def _if(t: Translation, op: Operation) -> Data:
    b, inputs = t.b, t.scalars(op.operands)
    space = attrs.required(op, "condition", AffineSetAttr).data
    holds: Value = TRUE
    for constraint in space.constraints:
        x, y = (
            evaluate(b, side, inputs, space.num_dims) for side in (constraint.lhs, constraint.rhs)
        )
        test = b.compute({">=": "sge", "<=": "sle", "==": "eq"}[constraint.kind.value], x, y)
        holds = test if holds is TRUE else b(ops.AND, holds, test)
    return conditional(t, op, holds)


def _load(t: Translation, op: Operation) -> Data:
    return [
        transfers.load(
            t, t.view(op.operands[0]), _results(t, op, op.operands[1:]), op.results[0].type
        )
    ]


def _store(t: Translation, op: Operation) -> Data:
    transfers.store(
        t, t.view(op.operands[1], True), _results(t, op, op.operands[2:]), op.operands[0]
    )
    return ()


def _delinearise(t: Translation, op: Operation) -> Data:
    rest, digits = t.scalar(op.operands[0]), []
    basis = t.mixed(op, "static_basis", iter(op.operands[1:]))
    for base in basis[::-1][: len(op.results) - 1]:
        digits.append([_modulo(t.b, rest, base)])
        rest = _floor(t.b, rest, base)
    return [[rest], *digits[::-1]]


def _linearise(t: Translation, op: Operation) -> Data:
    sizes = attrs.listed(op, "operandSegmentSizes")
    basis = t.mixed(op, "static_basis", iter(op.operands[sizes[0] :]))
    total: Value = ZERO
    digits = t.scalars(op.operands[: sizes[0]])
    for digit, base in zip(digits, [ZERO, *basis][-len(digits) :], strict=True):
        total = t.b.add(t.b.mul(total, base), digit)
    return [[total]]


HANDLERS: dict[str, Handler] = {
    "affine.apply": lambda t, op: [[result] for result in _results(t, op, op.operands)],
    "affine.min": partial(_extreme, ops.SMIN),
    "affine.max": partial(_extreme, ops.SMAX),
    "affine.for": _for,
    "affine.parallel": _parallel,
    "affine.if": _if,
    "affine.load": _load,
    "affine.store": _store,
    "affine.vector_load": _load,
    "affine.vector_store": _store,
    "affine.delinearize_index": _delinearise,
    "affine.linearize_index": _linearise,
}
