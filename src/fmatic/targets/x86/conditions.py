"""Scalar conditions as flags, which a branch, a conditional move or a `set` reads at once."""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.core import Op, Value
from fmatic.machine.cpu import Kind
from fmatic.machine.instructions import Reg
from fmatic.machine.patterns import uninverted
from fmatic.targets.x86.forms import LANE_LETTERS, float_suffix, letter
from fmatic.targets.x86.selector import X86State, immediate

# The condition after `cmp a, b`, and after `cmp b, a`.
_INTEGER_CONDITIONS = {
    ops.EQ: ("e", "e"),
    ops.NE: ("ne", "ne"),
    ops.SLT: ("l", "g"),
    ops.SLE: ("le", "ge"),
    ops.ULT: ("b", "a"),
    ops.ULE: ("be", "ae"),
}
# After `vucomis b, a`, whose unordered outcome reads as "below".
_FLOAT_CONDITIONS = {ops.FLT: "a", ops.FLE: "ae"}
_NAN_CONDITIONS = {ops.FEQ: "np", ops.FNE: "p"}
_OPPOSITES = {"e": "ne", "l": "ge", "le": "g", "b": "ae", "be": "a", "p": "np"}
OPPOSITES = _OPPOSITES | {opposite: name for name, opposite in _OPPOSITES.items()}

_FLAG_SETTERS = (*_INTEGER_CONDITIONS, *_FLOAT_CONDITIONS, ops.ANY)


class Test:
    """`template` sets the flags from `uses`, and then `condition` is the answer."""

    def __init__(
        self, template: str, uses: list[Reg], condition: str, kind: Kind = Kind.INTEGER, n: int = 0
    ) -> None:
        self.template = template
        self.uses = uses
        self.condition = condition
        self.kind = kind
        self.immediate = n


def test_of(s: X86State, value: Value) -> Test:
    """Repeats the comparison that made `value`, where there is one."""
    value, negated = uninverted(value)
    if value.op is not None and _sets_flags(value.op):
        test = comparison(s, value.op)
    else:
        test = Test("test b0 b0", [s.reg(value)], "ne")
    if negated:
        test.condition = OPPOSITES[test.condition]
    return test


def _sets_flags(op: Op) -> bool:
    """An equality of floats takes two flags, unless it only asks whether one is NaN."""
    is_nan_test = op.code in _NAN_CONDITIONS and op.operands[0] is op.operands[1]
    return is_nan_test or op.code in _FLAG_SETTERS


def comparison(s: X86State, op: Op) -> Test:
    if op.code is ops.ANY:
        return _any(s, op.operands[0])
    a, b = op.operands
    if flag := _FLOAT_CONDITIONS.get(op.code) or _NAN_CONDITIONS.get(op.code):
        template = f"vucomi{float_suffix(a.type)} x0 x1"
        return Test(template, [s.reg(b), s.reg(a)], flag, Kind.TRANSFER)
    condition, reversed_condition = _INTEGER_CONDITIONS[op.code]
    if immediate(a):
        a, b, condition = b, a, reversed_condition
    r, small = LANE_LETTERS[max(a.type.bits, 8)], immediate(b)
    if small is None:
        return Test(f"cmp {r}0 {r}1", [s.reg(a), s.reg(b)], condition)
    return Test(f"cmp {r}0 {small[0]}", [s.reg(a)], condition, n=small[1])


def _any(s: X86State, mask: Value) -> Test:
    lanes, bits = mask.type.lanes, s.bits_of(mask)
    if lanes == 1:
        return Test("test b0 b0", [s.reg(mask)], "ne")
    if s.isa.evex:
        template, whole = f"ktest{LANE_LETTERS[max(lanes, 8)]} k0 k1", lanes >= 8
    else:
        v = letter(lanes * bits // 8)
        template, whole = f"{'vtestps' if bits >= 32 else 'vptest'} {v}0 {v}1", lanes * bits >= 128
    reg = s.mask(mask, bits)
    within = reg if whole else s.mask_constant((True,) * lanes, bits)
    return Test(template, [reg, within], "ne", Kind.TRANSFER)


def as_bool(s: X86State, test: Test) -> Reg:
    form = s.form(f"{test.template}; set{test.condition} b=", test.kind, Kind.INTEGER)
    return s.emit(form, *test.uses, immediate=test.immediate)


def choose(s: X86State, test: Test, yes: Reg, no: Reg) -> Reg:
    """Nothing folds here: an address on top of four operands could take five registers."""
    n, condition = len(test.uses), test.condition
    template = (
        f"{test.template}; cmov{condition} q={n + 1} q{n}"
        f" | {test.template}; cmov{OPPOSITES[condition]} q={n} q{n + 1}"
    )
    form = s.form(template, test.kind, Kind.INTEGER, folded=())
    return s.emit(form, *test.uses, yes, no, immediate=test.immediate)
