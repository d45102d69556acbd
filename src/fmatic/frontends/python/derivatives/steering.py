"""Values whose derivatives are not those of the code that computes them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from fmatic.frontends.python.refusals import no_complex_derivatives
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import Array, Scalar, is_sequence
from fmatic.frontends.python.values.maps import mapped
from fmatic.frontends.python.values.scalars import convert
from fmatic.ir import ops
from fmatic.ir.core import Op, Region, constant
from fmatic.ir.errors import CompileError
from fmatic.ir.trees import regrouped


def steered(e: Emitter, value: object, source: object = None) -> object:
    """`value`, with the derivatives of `source` or else with none."""
    if is_sequence(value):
        return regrouped(type(value), map(partial(steered, e), value))
    if not (e.derivatives and isinstance(value, (Scalar, Array)) and value.element.part.is_float):
        return value
    if value.element.parts == 2:
        raise no_complex_derivatives()

    def scalar(x: Scalar, other: Scalar | None = None) -> Scalar:
        along = convert(e, other, x.element).value if other else constant(x.value.type, 0)
        return Scalar(x.element, e.apply(ops.STEER, x.value, along), weak=x.weak)

    sources = [source] if isinstance(source, (Scalar, Array)) else []
    return mapped(e, value.element, scalar, [value, *sources])


def _elementwise(code: ops.Opcode, e: Emitter, *arrays: Array) -> object:
    """In the first array's type."""
    element = arrays[0].element

    def scalar(*operands: Scalar) -> Scalar:
        return Scalar(element, e.apply(code, *(convert(e, x, element).value for x in operands)))

    return mapped(e, element, scalar, arrays)


pole, spread = partial(_elementwise, ops.POLE), partial(_elementwise, ops.SPREAD)


def own_poles(region: Region) -> Iterator[Op]:
    """Those that no derivative inside `region` takes first."""
    for op in region.ops:
        if op.code is ops.POLE:
            yield op
        for inner in () if op.code in ops.DERIVING else op.regions:
            yield from own_poles(inner)


def no_derivative(e: Emitter, what: str) -> None:
    if e.derivatives:
        raise CompileError(f"there is no rule for the derivative of {what}")
