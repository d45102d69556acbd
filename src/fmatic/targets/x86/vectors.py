"""Selection rules for integer and bool vectors, and for moving lanes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import permutations

from fmatic.ir import ops
from fmatic.ir.core import Constant, Op, Value
from fmatic.ir.types import BOOL, Type
from fmatic.machine.cpu import Kind
from fmatic.machine.instructions import VECTOR, Reg
from fmatic.machine.patterns import is_zero, low_half, produced_by, uniform
from fmatic.machine.selection import UnsupportedError
from fmatic.targets.x86.forms import LANE_LETTERS, letter, packed_suffix
from fmatic.targets.x86.integers import from_vector, to_vector
from fmatic.targets.x86.selector import X86State
from fmatic.targets.x86.shuffles import Plan, Step, plan_shuffle

_ARITHMETIC = {
    ops.ADD: ("vpadd", Kind.LOGIC),
    ops.SUB: ("vpsub", Kind.LOGIC),
    ops.MUL: ("vpmull", Kind.VECTOR_MULTIPLY),
    ops.SMIN: ("vpmins", Kind.LOGIC),
    ops.SMAX: ("vpmaxs", Kind.LOGIC),
    ops.UMIN: ("vpminu", Kind.LOGIC),
    ops.UMAX: ("vpmaxu", Kind.LOGIC),
}
_LOGIC = {ops.AND: "and", ops.OR: "or", ops.XOR: "xor"}
_SHIFTS = {ops.SHL: "vpsll", ops.LSHR: "vpsrl", ops.ASHR: "vpsra"}
# AVX-512's sign and predicate, and the predicate with the operands swapped.
_PREDICATES = {
    ops.EQ: ("", 0, 0),
    ops.NE: ("", 4, 4),
    ops.SLT: ("", 1, 6),
    ops.SLE: ("", 2, 5),
    ops.ULT: ("u", 1, 6),
    ops.ULE: ("u", 2, 5),
}


def _numeric(value: Value) -> Type:
    if value.type.element is BOOL:
        raise UnsupportedError
    return value.type


def _arithmetic(s: X86State, op: Op) -> Reg:
    (a, b), (name, kind) = op.operands, _ARITHMETIC[op.code]
    form = s.isa.lanewise(name + LANE_LETTERS[a.type.bits], a.type.size, kind, op.code.commutes)
    return s.emit(form, s.reg(a), s.reg(b))


def _multiply(s: X86State, op: Op) -> Reg:
    """AVX2 multiplies 64-bit lanes only by their halves, and Intel's AVX-512 does that faster."""
    a, b = op.operands
    x, y = low_half(a), low_half(b)
    if a.type.bits != 64 or (s.isa.evex and not (x and y)):
        return _arithmetic(s, op)
    size, v = a.type.size, letter(a.type.size)
    product = s.isa.lanewise("vpmuludq", size, Kind.VECTOR_MULTIPLY, True)
    if x and y:
        return s.emit(product, s.reg(x), s.reg(y))
    add = s.isa.lanewise("vpaddq", size, Kind.LOGIC, True)
    up, down = (s.form(f"{name} {v}= {v}0 #32", Kind.SHIFT) for name in ("vpsllq", "vpsrlq"))
    cross = s.emit(product, s.emit(down, s.reg(a)), s.reg(b))
    if not y:
        cross = s.emit(add, cross, s.emit(product, s.emit(down, s.reg(b)), s.reg(a)))
    return s.emit(add, s.emit(product, s.reg(a), s.reg(b)), s.emit(up, cross))


def _logic(s: X86State, op: Op) -> Reg:
    (a, b), name = op.operands, _LOGIC[op.code]
    bits, lanes = a.type.bits, a.type.lanes
    if a.type.element is not BOOL:
        regs = s.reg(a), s.reg(b)
    elif s.isa.evex:
        form = s.form(f"k{name}{LANE_LETTERS[max(lanes, 16)]} k= k0 k1", Kind.MASK)
        return s.emit(form, s.reg(a), s.reg(b))
    else:
        bits = s.lane_bits[op.result] = s.bits_of(b if isinstance(a, Constant) else a)
        regs = s.mask(a, bits), s.mask(b, bits)
    form = s.isa.lanewise(f"v{name}{packed_suffix(bits)}", lanes * bits // 8, Kind.LOGIC, True)
    return s.emit(form, *regs)


def _exclusive_or(s: X86State, op: Op) -> Reg:
    """AVX-512 takes three operands at once, which never costs more, whatever else uses two."""
    type = op.result.type
    for first, last in (op.operands, op.operands[::-1]) if s.isa.evex else ():
        if (inner := produced_by(first, ops.XOR)) and type.bits >= 32 and first in s.nearby:
            name, v = f"vpternlog{LANE_LETTERS[type.bits]}", letter(type.size)
            orders = permutations(range(3))
            text = " | ".join(f"{name} {v}={a} {v}{b} {v}{c} #150" for a, b, c in orders)
            return s.emit(s.form(text, Kind.LOGIC), *map(s.reg, (*inner.operands, last)))
    s.nearby.add(op.result)
    return _logic(s, op)


def _shift(s: X86State, op: Op) -> Reg:
    a, b = op.operands
    name, lane, amount = _SHIFTS[op.code], LANE_LETTERS[a.type.bits], uniform(b)
    if amount is None:
        return s.emit(s.isa.lanewise(f"{name}v{lane}", a.type.size, Kind.SHIFT), s.reg(a), s.reg(b))
    v = letter(a.type.size)
    return s.emit(s.form(f"{name}{lane} {v}= {v}0 i8", Kind.SHIFT), s.reg(a), immediate=amount & 63)


def _compare(s: X86State, op: Op) -> Reg:
    a, b = op.operands
    type, (sign, predicate, swapped) = _numeric(a), _PREDICATES[op.code]
    v, lane = letter(type.size), LANE_LETTERS[type.bits]
    if s.isa.evex:
        start = f"vpcmp{sign}{lane} k="
        form = s.form(
            f"{start} {v}0 {v}1 #{predicate} | {start} {v}1 {v}0 #{swapped}", Kind.PERMUTE
        )
        return s.emit(form, s.reg(a), s.reg(b))
    if sign:
        raise UnsupportedError
    # AVX2 has only "equal" and "greater".
    equality = op.code in (ops.EQ, ops.NE)
    form = s.isa.lanewise(
        f"vpcmp{'eq' if equality else 'gt'}{lane}", type.size, Kind.LOGIC, equality
    )
    mask = s.emit(form, *map(s.reg, (b, a) if op.code is ops.SLT else (a, b)))
    s.lane_bits[op.result] = type.bits
    if op.code in (ops.EQ, ops.SLT):
        return mask
    invert = s.isa.lanewise("vxorps", type.size, Kind.LOGIC, True)
    return s.emit(invert, mask, s.repeated(-1, 32, type.size))


def _extend(s: X86State, op: Op) -> Reg:
    source, type = op.operands[0], op.result.type
    v, lane = letter(type.size), LANE_LETTERS[type.bits]
    if source.type.element is not BOOL:
        name = f"vpmov{'s' if op.code is ops.SEXT else 'z'}x{LANE_LETTERS[source.type.bits]}{lane}"
        kind = Kind.PERMUTE if type.size > 16 else Kind.SHUFFLE
        return s.emit(s.form(f"{name} {v}= {letter(source.type.size)}0", kind), s.reg(source))
    ones = s.mask(source, type.bits)
    if s.isa.evex:
        ones = s.emit(s.form(f"vpmovm2{lane} {v}= k0", Kind.LOGIC), ones)
    if op.code is ops.SEXT:
        return ones
    return s.emit(
        s.form(
            f"vpabs{lane} {v}= {v}0" if s.isa.evex or lane != "q" else f"vpsrlq {v}= {v}0 #63",
            Kind.LOGIC,
        ),
        ones,
    )


def _narrow(s: X86State, op: Op) -> Reg:
    source, type = op.operands[0], op.result.type
    reg, size = s.reg(source), source.type.size
    if s.isa.evex:
        name = f"vpmov{LANE_LETTERS[source.type.bits]}{LANE_LETTERS[type.bits]}"
        return s.emit(s.form(f"{name} {letter(type.size)}= {letter(size)}0", Kind.PERMUTE), reg)
    picks = range(0, size * 8 // type.bits, source.type.bits // type.bits)
    return shuffled(s, reg, reg, type.bits, size, picks)


def _count_leading_zeros(s: X86State, op: Op) -> Reg:
    type = op.result.type
    v = letter(type.size)
    form = s.form(f"vplzcnt{LANE_LETTERS[type.bits]} {v}= {v}0", Kind.CONVERT)
    return s.emit(form, s.reg(op.operands[0]))


def shuffled(s: X86State, a: Reg, b: Reg, bits: int, size: int, picks: Sequence[int]) -> Reg:
    """`picks` is as in a `shuffle` of two vectors with that lane width and size."""
    if a is b:
        picks = [pick % (size * 8 // bits) if pick >= 0 else -1 for pick in picks]
    return _follow(s, plan_shuffle(s.isa, bits, size, tuple(picks)), (a, b), {})


def _follow(s: X86State, plan: Plan, sources: tuple[Reg, Reg], done: dict[Step, Reg]) -> Reg:
    if isinstance(plan, int):
        return sources[plan]
    if plan not in done:
        uses = [_follow(s, operand, sources, done) for operand in plan.operands]
        if plan.control:
            uses.append(s.vector(plan.control))
        elif plan.mask:
            uses.append(s.mask_constant(plan.mask, 8))
        done[plan] = s.emit(plan.form, *uses, immediate=plan.immediate)
    return done[plan]


def _shuffle(s: X86State, op: Op) -> Reg:
    a, b = op.operands
    is_join = a.type.size == 16 and op.attr == tuple(range(2 * a.type.lanes))
    if is_join and b.op and b.op.code is ops.LOAD and not s.isa.cpu.timing(Kind.INSERT).ports[1:]:
        # A broadcast merges with the load, and a blend has more ports than an insertion.
        both = shuffled(s, s.reg(b), s.reg(b), 64, 16, (0, 1, 0, 1))
        return shuffled(s, s.reg(a), both, 64, 32, (0, 1, 6, 7))
    return shuffled(s, s.reg(a), s.reg(b), _numeric(a).bits, a.type.size, op.attr)


def _lane_zero(s: X86State, scalar: Value) -> Reg:
    type = _numeric(scalar)
    return s.reg(scalar) if type.is_float else to_vector(s, s.reg(scalar), type.size)


def _splat(s: X86State, op: Op) -> Reg:
    reg, type = _lane_zero(s, op.operands[0]), op.result.type
    return shuffled(s, reg, reg, type.bits, type.bits // 8, (0,) * type.lanes)


def _extract(s: X86State, op: Op) -> Reg:
    reg, type = s.reg(op.operands[0]), _numeric(op.operands[0])
    lane = shuffled(s, reg, reg, type.bits, type.size, (op.attr,))
    return lane if type.is_float else from_vector(s, lane, type.bits // 8)


# Keeps the low bytes and clears the rest, as a load of that many does.
_ALONE = {4: "vinsertps x= x0 x0 #14", 8: "vmovq x= x0"}


def _insert(s: X86State, op: Op) -> Reg:
    whole, scalar = op.operands
    reg, type = _lane_zero(s, scalar), whole.type
    size = scalar.type.size
    if op.attr == 0 and size in _ALONE and is_zero(whole):
        if not type.is_float:
            return reg  # the move from an integer register has cleared the rest
        merged = s.isa.load(VECTOR, size), size
        return s.emit(s.isa.form(_ALONE[size], Kind.SHUFFLE, merged=merged, folded=()), reg)
    picks = [type.lanes if lane == op.attr else lane for lane in range(type.lanes)]
    return shuffled(s, s.reg(whole), reg, type.bits, type.size, picks)


LANE_RULES = {
    ops.SHUFFLE: _shuffle,
    ops.SPLAT: _splat,
    ops.EXTRACT: _extract,
    ops.INSERT: _insert,
}
RULES = {
    **dict.fromkeys(_ARITHMETIC, _arithmetic),
    **dict.fromkeys(_LOGIC, _logic),
    **dict.fromkeys(_SHIFTS, _shift),
    **dict.fromkeys(_PREDICATES, _compare),
    ops.MUL: _multiply,
    ops.XOR: _exclusive_or,
    ops.SEXT: _extend,
    ops.ZEXT: _extend,
    ops.NARROW: _narrow,
    ops.CLZ: _count_leading_zeros,
}
