"""The routines of flang's runtime that scalar arithmetic calls."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from fmatic.frontends.llvm.types import Type
from fmatic.frontends.llvm.values import Emitter, Intrinsic, Operand
from fmatic.ir import ops
from fmatic.ir.core import Value, constant
from fmatic.ir.errors import CompileError

# These never return, though flang does not declare that.
STOPS = frozenset(("_FortranAStopStatement", "_FortranAStopStatementText"))


def _remainder(
    floored: bool, e: Emitter, result: Type, arguments: Sequence[Operand]
) -> list[Value]:
    """The arguments after the first two say where the call is."""
    given = [argument.type.text for argument in arguments[:2]]
    if result.text not in ("float", "double") or given != [result.text] * 2:
        raise CompileError("this routine takes two reals, and gives one")
    a, p = arguments[0].value, arguments[1].value
    rest = e.real(ops.MATH, a, p, attr="fmod")
    if not floored:
        return [rest]
    along = e.apply(ops.FMUL, rest, e.apply(ops.COPYSIGN, constant(p.type, 1), p))
    is_opposite = e.apply(ops.FLT, along, constant(p.type, 0))
    return [e.apply(ops.COPYSIGN, e.select(is_opposite, e.apply(ops.FADD, rest, p), rest), p)]


FORTRAN_ROUTINES: dict[str, Intrinsic] = {
    f"_FortranA{name}Real{size}": partial(_remainder, name == "Modulo")
    for name in ("Mod", "Modulo")
    for size in (4, 8)
}
