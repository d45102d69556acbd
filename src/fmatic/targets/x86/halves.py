"""Selection rules for 16-bit floats.

A bf16 is the high half of an f32, so widening one is a shuffle with zeros, which can do the work of
another shuffle too. AVX-NE-CONVERT reads only memory: its instructions are the `merged` forms of
sequences that do the same to a register.
"""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.core import Flags, Op, Value
from fmatic.ir.types import BF16, F16, Type
from fmatic.machine.cpu import Kind
from fmatic.machine.instructions import READS, Form, Reg
from fmatic.machine.selection import UnsupportedError
from fmatic.machine.widening import Picked, before_widening, interleaving, is_widening, picked
from fmatic.targets.x86 import floats, vectors
from fmatic.targets.x86.forms import letter
from fmatic.targets.x86.integers import to_vector
from fmatic.targets.x86.selector import X86State

_BROADCASTS = {
    BF16: ("vbcstnebf162ps", "vpslld {v}= {v}= #16", (Kind.SHIFT,)),
    F16: ("vbcstnesh2ps", "vcvtph2ps {v}= {half}=", (Kind.CONVERT, Kind.SPREAD)),
}
_ALTERNATES = {BF16: "vcvtne{}bf162ps", F16: "vcvtne{}ph2ps"}
_ROUNDS = frozenset(("avx512bf16", "avxneconvert"))
_HIGH_HALF, _HALF_PLACE, _QUIET = 0xFFFF0000, 1 << 15, 1 << 22


def _from_memory(s: X86State, mnemonic: str, size: int, width: int) -> tuple[Form, int] | None:
    if "avxneconvert" not in s.isa.cpu.features:
        return None
    return s.form(f"{mnemonic} {letter(size)}= m", Kind.LOAD, effect=READS), width


def _broadcast(s: X86State, scalar: Value, size: int) -> Reg:
    mnemonic, conversion, kinds = _BROADCASTS[scalar.type]
    template = f"vpbroadcastw {{v}}= x0; {conversion}".format(
        v=letter(size), half=letter(size // 2)
    )
    form = s.form(template, Kind.SHUFFLE, *kinds, merged=_from_memory(s, mnemonic, size, 2))
    return s.emit(form, s.reg(scalar))


def _alternate(s: X86State, pairs: Value, parity: int) -> Reg | None:
    type, reg = pairs.type, s.reg(pairs)
    v, mnemonic = letter(type.size), _ALTERNATES[type.element].format("eo"[parity])
    merged = _from_memory(s, mnemonic, type.size, max(type.size, 16))
    if type.element is BF16 and parity:
        form = s.form(f"vandps {v}= {v}0 {v}1 | vandps {v}= {v}1 {v}0", Kind.LOGIC, merged=merged)
        return s.emit(form, reg, s.repeated(_HIGH_HALF, 32, type.size))
    if type.element is BF16:
        return s.emit(s.form(f"vpslld {v}= {v}0 #16", Kind.SHIFT, merged=merged), reg)
    if merged is None:
        return None
    steps = [f"vpshufb {v}= {v}0 {v}1", *["vpermq y= y= #8"] * (v == "y"), f"vcvtph2ps {v}= x="]
    form = s.form("; ".join(steps), Kind.SHUFFLE, Kind.PERMUTE, Kind.CONVERT, merged=merged)
    control = bytes([4 * lane + 2 * parity + byte for lane in range(4) for byte in range(2)])
    return s.emit(form, reg, s.vector(control * (max(type.size, 16) // 8)))


def _spread_bf16(s: X86State, lanes: Picked, size: int) -> Reg | None:
    """Puts each lane picked into the high half of 32 bits."""
    reg, source = s.reg(lanes.source), lanes.source.type
    picks = [max(pick, 0) for pick in lanes.picks]
    if source.size <= 16:
        if size > 16:  # free where the source is loaded
            repeated = [lane % source.lanes for lane in range(size // 2)]
            reg = vectors.shuffled(s, reg, reg, 16, source.size, repeated)
        control = bytes([byte for p in picks for byte in (0x80, 0x80, 2 * p, 2 * p + 1)])
        return s.emit(s.isa.lanewise("vpshufb", size, Kind.SHUFFLE), reg, s.vector(control))
    if not s.isa.evex or source.size > size:
        return None
    v, control = letter(size), bytes([byte for pick in picks for byte in (0, 0, pick, 0)])
    form = s.form(f"vpermw {v}= {{2z}} {v}1 {v}0", Kind.PERMUTE)
    return s.emit(form, reg, s.vector(control), s.mask_constant((False, True) * 16, 16))


def _widen(s: X86State, narrow: Value, type: Type) -> Reg:
    lanes = picked(narrow)
    if lanes.source.type.lanes == 1 < type.lanes:
        return _broadcast(s, lanes.source, type.size)
    if (parity := lanes.parity) is not None and (reg := _alternate(s, lanes.source, parity)):
        return reg
    if narrow.type.element is F16:
        template = f"vcvtph2ps {letter(type.size)}= {letter(narrow.type.size)}0"
        form = s.form(template, Kind.CONVERT, Kind.SPREAD)
        return s.emit(form, s.reg(narrow))
    if type.lanes == 1:
        return s.emit(s.form("vpslld x= x0 #16", Kind.SHIFT), s.reg(narrow))
    whole = Picked(narrow, tuple(range(type.lanes)))
    reg = _spread_bf16(s, lanes, type.size) or _spread_bf16(s, whole, type.size)
    assert reg is not None
    return reg


def _raised(s: X86State, op: Op) -> Reg:
    """Adds just under half of the last place, or half if that is odd. The high halves are bf16."""
    x, size = s.reg(op.operands[0]), op.operands[0].type.size
    v, halves = letter(size), (_HALF_PLACE - 1, _HALF_PLACE) * (max(size, 16) // 8)
    high = s.emit(s.form(f"vpsrld {v}= {v}0 #16", Kind.SHIFT), x)
    table = s.vector(b"".join([half.to_bytes(4, "little") for half in halves]))
    half = s.emit(s.isa.lanewise("vpermilps", size, Kind.SHUFFLE), table, high)
    raised = s.emit(s.isa.lanewise("vpaddd", size, Kind.LOGIC, True), x, half)
    if op.flags & (Flags.NANFITS | Flags.NNAN):
        return raised
    nan = s.emit(s.form(f"vcmpps {'k' if s.isa.evex else v}= {v}0 {v}0 #3", Kind.FADD), x)
    quiet = s.repeated(_QUIET, 32, size)
    if s.isa.evex:
        return s.emit(s.form(f"vpord {v}=2 {{3}} {v}0 {v}1", Kind.LOGIC), x, quiet, raised, nan)
    quietened = s.emit(s.isa.lanewise("vorps", size, Kind.LOGIC, True), x, quiet)
    return s.emit(floats.blend_form(s.isa, 32, size), raised, quietened, nan)


def _round_to_bf16(s: X86State, op: Op) -> Reg:
    source = op.operands[0]
    size = source.type.size
    if op.flags & Flags.AFN and not _ROUNDS.isdisjoint(s.isa.cpu.features):  # it flushes subnormals
        form = s.form(f"vcvtneps2bf16 {letter(size // 2)}= {letter(size)}0", Kind.CONVERT)
        return s.emit(form, s.reg(source))
    raised = s.high_halves[op.result] = _raised(s, op)
    return vectors.shuffled(s, raised, raised, 16, size, range(1, size // 2, 2))


def _shuffle(s: X86State, op: Op) -> Reg:
    """Two rounded vectors are packed together, by the shuffle that takes them."""
    a, b = map(s.high_halves.get, op.operands)
    lanes, size = op.operands[0].type.lanes, 2 * op.operands[0].type.size
    if a and b and s.isa.evex:
        picks = [2 * pick + 1 if pick >= 0 else -1 for pick in op.attr]
        return vectors.shuffled(s, a, b, 16, size, picks)
    if not (a and b and op.attr in (interleaving(lanes), tuple(range(2 * lanes)))):
        return vectors.LANE_RULES[ops.SHUFFLE](s, op)
    v = letter(size)
    low = s.emit(s.form(f"vpsrldq {v}= {v}0 #2", Kind.SHUFFLE), a)
    both = s.emit(s.form(f"vpblendw {v}= {v}0 {v}1 #170", Kind.LOGIC), low, b)
    return vectors.shuffled(s, both, both, 16, size, [*map(interleaving(lanes).index, op.attr)])


def _convert(s: X86State, op: Op) -> Reg:
    source, type = op.operands[0], op.result.type
    if is_widening(op):
        return _widen(s, source, type)
    if (source.type.bits, type.element) == (32, BF16):
        return _round_to_bf16(s, op)
    return floats.RULES[ops.FCONVERT](s, op)


def _splat(s: X86State, op: Op) -> Reg:
    narrow = before_widening(op.operands[0])
    if narrow is None:
        return vectors.LANE_RULES[ops.SPLAT](s, op)
    return _broadcast(s, narrow, op.result.type.size)


def _pair_dot(s: X86State, op: Op) -> Reg:
    if "avx512bf16" not in s.isa.cpu.features:
        raise UnsupportedError
    type, v = op.result.type, letter(op.result.type.size)
    *factors, total = map(s.reg, op.operands)
    if type.lanes == 1:
        factors = [to_vector(s, factor, 4) for factor in factors]
    form = s.form(f"vdpbf16ps {v}=2 {v}0 {v}1 | vdpbf16ps {v}=2 {v}1 {v}0", Kind.PAIR_DOT)
    return s.emit(form, *factors, total)


RULES = {ops.FCONVERT: _convert, ops.SPLAT: _splat, ops.SHUFFLE: _shuffle, ops.PAIR_DOT: _pair_dot}
