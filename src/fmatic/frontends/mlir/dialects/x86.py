"""MLIR's x86 operations on 16-bit floats, as operations that every target has."""

from __future__ import annotations

from functools import partial

from xdsl.ir import Operation

from fmatic.frontends.mlir import attributes as attrs
from fmatic.frontends.mlir.text.syntax import X86_DIALECTS
from fmatic.frontends.mlir.translation import Data, Handler, Translation
from fmatic.frontends.mlir.views import ZERO
from fmatic.ir import ops
from fmatic.ir.core import Value
from fmatic.ir.errors import CompileError
from fmatic.ir.types import BF16, F16, F32, I32, vector


def _lanes(op: Operation) -> int:
    (type,) = attrs.row_types(op.results[0].type)
    if type.element is not F32 or type.lanes == 1:
        raise CompileError("the result must be a vector of f32")
    return type.lanes


def _load(t: Translation, op: Operation, lanes: int) -> Value:
    """The first elements of the operand, which lie side by side whatever its type says."""
    view = t.view(op.operands[0])
    if view.element not in (BF16, F16):
        raise CompileError("the memref must hold bf16 or f16")
    first = view.address(t.b, [ZERO] * len(view.axes), alone=lanes == 1)
    return t.b.load(vector(view.element, lanes), first)


def _broadcast(t: Translation, op: Operation) -> Data:
    return [[t.b.splat(t.b.cast(_load(t, op, 1), F32), _lanes(op))]]


def _widen(parity: int, t: Translation, op: Operation) -> Data:
    pairs = _load(t, op, 2 * _lanes(op))
    return [[t.b.cast(t.b.shuffle(pairs, pairs, range(parity, pairs.type.lanes, 2)), F32)]]


def _dot(t: Translation, op: Operation) -> Data:
    total, *factors = t.scalars(op.operands)
    if any(factor.type.element is not BF16 for factor in factors):
        raise CompileError("the factors must be vectors of bf16")
    pairs = [t.b.bitcast(factor, vector(I32, _lanes(op))) for factor in factors]
    return [[t.b.apply(ops.PAIR_DOT, *pairs, total)]]


_OPERATIONS: dict[str, Handler] = {
    "avx.bcst_to_f32.packed": _broadcast,
    "avx.cvt.packed.even.indexed_to_f32": partial(_widen, 0),
    "avx.cvt.packed.odd.indexed_to_f32": partial(_widen, 1),
    "avx512.dot": _dot,
}
HANDLERS = {f"{d}.{name}": handler for d in X86_DIALECTS for name, handler in _OPERATIONS.items()}
