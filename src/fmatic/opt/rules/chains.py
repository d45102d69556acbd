"""The one rule of unbounded depth: `x + fma(a, b, fma(c, d, y*z))` is three FMAs onto `x`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fmatic.ir import ops
from fmatic.ir.core import Flags, Op, Value
from fmatic.opt.rules.pattern import Emit, shared_flags
from fmatic.opt.rules.relaxed import FUSED, widens

CHAIN_NEEDS = Flags.REASSOC | Flags.CONTRACT


class Chain:
    """The sum `root`, as `addend` plus the products of a chain that ends in a multiplication."""

    def __init__(self, root: Op, side: int) -> None:
        self.addend = root.operands[1 - side]
        self.addend_negated = root.code is ops.FSUB and side == 0
        self.consumed = [root]
        self.products: list[tuple[Op, bool]] = []  # innermost first, and if subtracted

    def build(self, products: Sequence[tuple[Op, bool]], emit: Emit) -> Value:
        """Adds `products` in the order given. An `fmuladd` stays one."""
        flags, total = shared_flags(self.consumed), self.addend

        def apply(code: ops.Opcode, place: Op, *operands: Value) -> Value:
            return emit(Op(code, operands, (total.type,), None, flags, place.location))

        if self.addend_negated:
            total = apply(ops.FNEG, self.consumed[0], total)
        for op, negated in products:
            a, b = (
                v if v.type is total.type else apply(ops.FCONVERT, op, v) for v in op.operands[:2]
            )
            code = op.code if op.code in FUSED else ops.FMA
            total = apply(code, op, apply(ops.FNEG, op, a) if negated else a, b, total)
        return total


def find_chain(root: Op, side: int, is_private: Callable[[Op], bool]) -> Chain | None:
    """The chain in one operand of a sum. `is_private` tells whether a link has no other use."""
    if CHAIN_NEEDS not in root.flags:
        return None
    chain = Chain(root, side)
    link, negated = root.operands[side].op, root.code is ops.FSUB and side == 1
    while link is not None and CHAIN_NEEDS in link.flags and is_private(link):
        chain.consumed.append(link)
        if link.code is ops.FMUL or link.code in FUSED:
            chain.products.append((link, negated))
            if link.code is ops.FMUL:
                chain.products.reverse()
                return chain
        elif link.code is ops.FNEG:
            negated = not negated
        elif not widens(link):
            break
        link = link.operands[-1].op
    return None
