"""The constrained intrinsics, whose rounding mode and exception flags are the running thread's.

Each is the plain operation, with its operands and result pinned so that it is not folded, merged
with another, or moved across a call that sets the mode or reads the flags.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from fmatic.frontends.libc import call_maths
from fmatic.frontends.llvm import arithmetic, wide
from fmatic.frontends.llvm.routines.intrinsics import INTRINSICS
from fmatic.frontends.llvm.routines.library import IN_C_LIBRARY, MATHS_INTRINSICS
from fmatic.frontends.llvm.types import Type, simple
from fmatic.frontends.llvm.values import Emitter, Operand
from fmatic.ir import ops
from fmatic.ir.core import Value
from fmatic.ir.errors import CompileError

PREFIX = "experimental.constrained."
_HONOURED = "round.dynamic", "round.tonearest"
_BY_MODE = "rint", "nearbyint", "lrint", "llrint"


def constrained(name: str, e: Emitter, result: Type, given: Sequence[Operand]) -> Sequence[Value]:
    """The type of a `metadata` argument has its text."""
    notes = [operand.type.text for operand in given if not operand.values]
    arguments = [operand for operand in given if operand.values]
    for note in notes:
        if note.startswith("round.") and note not in _HONOURED:
            advice = "Set the mode with `fesetround`, which `round.dynamic` follows."
            raise CompileError(f"the rounding mode `{note}` is not supported", advice=advice)
    if "round.dynamic" not in notes and "fpexcept.strict" not in notes:
        return _plain(name, e, result, arguments, notes)
    pinned = [x._replace(values=[e.apply(ops.PIN, v) for v in x.values]) for x in arguments]
    return [e.apply(ops.PIN, value) for value in _plain(name, e, result, pinned, notes)]


def _plain(
    name: str, e: Emitter, result: Type, arguments: Sequence[Operand], notes: Sequence[str]
) -> Sequence[Value]:
    if name in arithmetic.REAL:
        return [arithmetic.real(e, name, *arguments)]
    if name in arithmetic.CASTS:
        return wide.cast(e, name, arguments[0], result)
    if name in ("fcmp", "fcmps"):
        return [arithmetic.compare_real(e, notes[0], *(x.value for x in arguments))]
    if name in _BY_MODE:
        whole = e.widened(partial(call_maths, e, name.lstrip("l")), [arguments[0].value])
        if name[0] != "l":
            return [whole]
        return [arithmetic.cast(e, "fptosi", Operand(arguments[0].type, [whole]), simple(result))]
    compute = IN_C_LIBRARY.get(name) or INTRINSICS.get(name) or MATHS_INTRINSICS.get(name)
    if compute is None:
        raise CompileError(f"the intrinsic `llvm.{PREFIX}{name}` is not supported")
    return compute(e, result, arguments)
