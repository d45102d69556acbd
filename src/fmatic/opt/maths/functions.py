"""The elementary functions, by the names that `math` operations give them."""

from __future__ import annotations

from collections.abc import Callable

from fmatic.ir import ops
from fmatic.ir.core import Region, Value
from fmatic.ir.terms import Term
from fmatic.opt.maths.algebraic import cbrt, fmod, hypot
from fmatic.opt.maths.exponential import cosh, erf, exp, exp2, expm1, sinh, tanh
from fmatic.opt.maths.logarithmic import arccosh, arcsinh, arctanh, log, log1p, log2, log10, power
from fmatic.opt.maths.quadrants import Sheet
from fmatic.opt.maths.trigonometric import arccos, arcsin, arctan, arctan2, cos, sin, tan

_ALL: tuple[Callable[..., Term], ...] = (
    exp, exp2, expm1, log, log2, log10, log1p, power,
    sin, cos, tan, arcsin, arccos, arctan, arctan2,
    sinh, cosh, tanh, arcsinh, arccosh, arctanh,
    erf, hypot, cbrt, fmod,
)  # fmt: skip

FUNCTIONS = {function.__name__: function for function in _ALL}


def expand_region(region: Region, replaced: dict[Value, Value]) -> None:
    before, region.ops = region.ops, []
    sheet = Sheet(region)
    for op in before:
        op.operands = tuple([replaced.get(operand, operand) for operand in op.operands])
        if op.code is ops.MATH:
            sheet.location = op.location
            replaced[op.result] = FUNCTIONS[op.attr](*(Term(sheet, x) for x in op.operands)).value
            continue
        region.ops.append(op)
        for inner in op.regions:
            expand_region(inner, replaced)
