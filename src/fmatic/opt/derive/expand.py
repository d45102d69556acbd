"""Automatic differentiation: replaces each `forward` and `reverse` by the code that it stands for.

    reverse x, x̄, y, ȳ:                 for i in range(n): y[i] = x[i] ** 2
        for i in range(n):         →    for i in range(n): x̄[i] += ȳ[i] * 2 * x[i]
            y[i] = x[i] ** 2

The inner of two nested ones goes first, which is all that higher derivatives take. A region is
tidied before it is differentiated, so that small arrays are values by then. The result is ordinary
IR, which the later passes fuse, plan and vectorise.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import isfinite

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import (
    Constant,
    Flags,
    Function,
    Op,
    Region,
    Table,
    Value,
    constant,
    i64,
    known_int,
)
from fmatic.ir.terms import Term, select
from fmatic.opt.derive.forward import forward_mode
from fmatic.opt.derive.jumps import remove_jumps
from fmatic.opt.derive.limits import without_limits
from fmatic.opt.derive.pointers import pass_pointers_as_integers
from fmatic.opt.derive.reverse import reverse_mode
from fmatic.opt.derive.updates import untangle_updates
from fmatic.opt.loops.canonical.inductions import replace_inductions
from fmatic.opt.loops.editing import paste
from fmatic.opt.scalar.mem2reg import promote_buffers
from fmatic.opt.scalar.simplify import simplify

# Loops this short are written out, while that gives no more operations than this. It makes a 3×3
# matrix nine values, whose derivatives share their work and lose their zeros.
_MOST_TRIPS = 4
_MOST_OPERATIONS = 600


def expand_derivatives(function: Function) -> None:
    if _expand_in(function.body):
        # The backward sweep repeats accesses without their checks.
        function.bounds_checked = False
        _tidy(function)
        untangle_updates(function)
    _replace(function.body, {}, lambda builder, op: _folded(op) or _lowered(builder, op))


def _expand_in(region: Region) -> bool:
    block, region.ops = region.ops, []
    found = False
    for op in block:
        for inner in op.regions:
            found |= _expand_in(inner)
        if op.code in (ops.FORWARD, ops.REVERSE):
            _expand(Builder(region, op.location), op)
            found = True
        else:
            region.ops.append(op)
    return found


def _expand(builder: Builder, op: Op) -> None:
    count = len(op.regions[0].params)
    function, captured = _outlined(op.regions[0])
    body, inputs = function.body, function.params[:count]
    _tidy(function)
    pass_pointers_as_integers(body)
    if op.code is ops.REVERSE:
        remove_jumps(body, inputs)
        _tidy(function)
    shadows = [op.operands[at : at + count] for at in range(count, len(op.operands), count)]
    built = Builder(Region(), builder.location)
    (forward_mode if op.code is ops.FORWARD else reverse_mode)(built, body, inputs, shadows)
    given = dict(zip(function.params, [*op.operands[:count], *captured], strict=True))
    _replace(built.region, given, lambda _, op: without_limits(op))
    builder.region.ops += built.region.ops


def _outlined(region: Region) -> tuple[Function, Sequence[Value]]:
    """`region` as a function, whose further parameters are the values that it captures."""
    inside = list(region.walk())
    defined = {*region.params, *(value for op in inside for value in op.results)}
    defined.update(param for op in inside for inner in op.regions for param in inner.params)
    used = dict.fromkeys(value for op in inside for value in op.operands)
    captured = [x for x in used if x not in defined and not isinstance(x, (Constant, Table))]
    params = [Value(value.type) for value in captured]
    body = Cloner(dict(zip(captured, params, strict=True))).region(region)
    function = Function("derivative", body, noalias=set(body.params), unbounded=set(params))
    body.params += tuple(params)
    body.ops[-1] = Op(ops.RETURN)
    return function, captured


def _tidy(function: Function) -> None:
    simplify(function)
    if _write_out(function.body, {}):
        simplify(function)
    promote_buffers(function)
    replace_inductions(function)
    simplify(function)
    folded: dict[Value, Value] = {}
    _replace(function.body, folded, lambda _, op: _folded(op))
    if folded:
        simplify(function)


def _write_out(region: Region, replaced: dict[Value, Value]) -> bool:
    """Unrolls short loops, innermost first."""
    block, region.ops = region.ops, []
    found = False
    for op in block:
        op.operands = tuple([replaced.get(value, value) for value in op.operands])
        for inner in op.regions:
            found |= _write_out(inner, replaced)
        if not _is_short(op):
            region.ops.append(op)
            continue
        carried = list(op.operands[1:])
        for index in range(known_int(op.operands[0]) or 0):
            carried = paste(Builder(region), op.regions[0], [i64(index), *carried])
        replaced.update(zip(op.results, carried, strict=True))
        found = True
    return found


def _is_short(op: Op) -> bool:
    count = known_int(op.operands[0]) if op.code is ops.FOR else None
    if count is None or count > _MOST_TRIPS or op.regions[0].ops[-1].code is not ops.YIELD:
        return False
    inside = [inner.code for inner in op.regions[0].walk()]
    return count * len(inside) <= _MOST_OPERATIONS and {ops.FOR, ops.LOOP}.isdisjoint(inside)


def _replace(
    region: Region, replaced: dict[Value, Value], value_of: Callable[[Builder, Op], Value | None]
) -> None:
    """Puts in place of each operation the value that `value_of` has for it, if any."""
    block, region.ops = region.ops, []
    builder = Builder(region)
    for op in block:
        op.operands = tuple([replaced.get(value, value) for value in op.operands])
        for inner in op.regions:
            _replace(inner, replaced, value_of)
        builder.flags, builder.location = op.flags, op.location
        if value := value_of(builder, op):
            replaced[op.result] = value
        else:
            region.ops.append(op)


def _is(value: Value, number: int) -> bool:
    return isinstance(value, Constant) and value.values == (number,)


def _folded(op: Op) -> Value | None:
    """A derivative that is the constant 0 is no term at all, whatever it is multiplied by."""
    if op.code in (ops.TIMES, ops.ZERO_TIMES):
        change, factor = op.operands
        if _is(change, 0) or _is(factor, 1):
            return change
        return factor if _is(change, 1) or _is(factor, 0) else None
    if op.code is ops.FADD and op.flags & Flags.NSZ:
        a, b = op.operands
        return a if _is(b, 0) else b if _is(a, 0) else None
    if op.code in (ops.FNEG, ops.FCONVERT) and _is(op.operands[0], 0):
        zero = op.operands[0].values[0]  # type: ignore[attr-defined]
        return constant(op.result.type, -zero if op.code is ops.FNEG else zero)
    if op.code is ops.SELECT and op.operands[1] is op.operands[2]:
        return op.operands[1]
    return None


def _lowered(builder: Builder, op: Op) -> Value | None:
    if op.code is ops.STEER:
        return op.operands[0]
    if op.code not in (ops.TIMES, ops.ZERO_TIMES):
        return None
    change, factor = (Term(builder, value) for value in op.operands)
    is_finite = isinstance(factor.value, Constant) and isfinite(factor.value.values[0])
    if op.code is ops.ZERO_TIMES and not is_finite:
        factor = select(change.equals(0), 0, factor)
    return (change * factor).value
