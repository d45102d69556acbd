"""Selection rules for memory."""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.core import Constant, Op, Value
from fmatic.ir.types import Type
from fmatic.machine.cpu import Kind
from fmatic.machine.instructions import (
    INTEGER,
    ORDERED,
    READS,
    VECTOR,
    Address,
    Fixed,
    Form,
    Inst,
    Reg,
)
from fmatic.machine.patterns import part_of
from fmatic.machine.selection import UnsupportedError
from fmatic.targets.x86.forms import LANE_LETTERS, RAX, RCX, RDX, letter, packed_suffix
from fmatic.targets.x86.selector import X86State
from fmatic.targets.x86.vectors import shuffled

_SLOTS_BY_HAND = 4  # to extract a lane's address, load it and insert it
_PART_STORES = {
    1: "vpextrb m x0 #{n}",
    2: "vpextrw m x0 #{n}",
    4: "vextractps m x0 #{n}",
    8: "vmovhps m x0",
    16: "vextractf32x4 m {v}0 #{n}",
    32: "vextractf64x4 m z0 #{n}",
}


def _address(s: X86State, op: Op, further: int = 0) -> Address:
    return s.address(op.operands[0], op.attr.offset + further)


def _read(op: Op) -> int:
    return ORDERED if op.attr.volatile else READS


def _load(s: X86State, op: Op) -> Reg:
    type = op.results[0].type
    return s.emit(s.isa.load(s.bank(type), type.size, _read(op)), address=_address(s, op))


def _store(s: X86State, op: Op) -> None:
    value = op.operands[1]
    bank, size = s.bank(value.type), value.type.size
    form: Form = s.isa.store(bank, size)
    if op.attr.streaming and size >= 16:
        form = s.form(f"vmovntps m {letter(size)}0", Kind.STORE, effect=ORDERED)
    elif op.attr.streaming and bank == INTEGER and size >= 4:
        form = s.form(f"movnti m {LANE_LETTERS[size * 8]}0", Kind.INTEGER_STORE, effect=ORDERED)
    elif part := part_of(value):
        whole, start = part
        if direct := _part_store(s, start, size):
            form, value = direct, whole
    s.perform(form, s.reg(value), address=_address(s, op))


def _part_store(s: X86State, start: int, size: int) -> Form | None:
    """The instruction, if there is one, that stores those bytes of a register as they lie."""
    if start == 0:
        return s.isa.store(VECTOR, size)
    if start % size or (size < 16 and start >= 16):
        return None
    template = _PART_STORES[size].format(v=letter(1 << start.bit_length()), n=start // size)
    return s.form(template, Kind.STORE, effect=ORDERED)


def _masked_move(s: X86State, type: Type) -> str:
    if type.lanes == 1 or (type.bits < 32 and not s.isa.evex):
        raise UnsupportedError
    if type.bits < 32:
        return f"vmovdqu{type.bits}"
    return ("vmovu" if s.isa.evex else "vmaskmov") + packed_suffix(type.bits)


def _prefix_bytes(mask: Value, type: Type) -> int | None:
    """The size of the leading lanes that a constant mask takes, if it takes no others."""
    if isinstance(mask, Constant):
        count = sum(mask.values)
        if all(mask.values[:count]):
            return count * type.bits // 8
    return None


def _masked_load(s: X86State, op: Op) -> Reg:
    mask, type = op.operands[1], op.result.type
    prefix = _prefix_bytes(mask, type)
    if prefix in (4, 8, 16, 32, 64) and type.lanes > 1:
        # A narrower load clears the rest, but only while it stays a load: so nothing may fold it.
        name = {4: "vmovss", 8: "vmovsd"}.get(prefix, "vmovups")
        form = s.form(f"{name} {letter(prefix)}= m", Kind.LOAD, effect=_read(op))
        reg = s.emit(form, address=_address(s, op))
        reg.size = max(type.size, 16)
        return reg
    name, v = _masked_move(s, type), letter(type.size)
    template = f"{name} {v}= {{0z}} m" if s.isa.evex else f"{name} {v}= {v}0 m"
    form = s.form(template, Kind.MASKED_LOAD, Kind.CLEAR, effect=_read(op))
    return s.emit(form, s.exact_mask(mask, type.bits), address=_address(s, op))


def _masked_store(s: X86State, op: Op) -> None:
    _, value, mask = op.operands
    type, cpu = value.type, s.isa.cpu
    prefix = _prefix_bytes(mask, type)
    if prefix is not None and type.lanes > 1:
        plain, masked = (cpu.timing(kind, type.size) for kind in (Kind.STORE, Kind.MASKED_STORE))
        if prefix.bit_count() * plain.cycles <= masked.cycles or (
            type.bits < 32 and not s.isa.evex
        ):
            _store_in_pieces(s, op, prefix)
            return
    name, v = _masked_move(s, type), letter(type.size)
    template = f"{name} m {{1}} {v}0" if s.isa.evex else f"{name} m {v}1 {v}0"
    form = s.form(template, Kind.MASKED_STORE, effect=ORDERED)
    s.perform(form, s.reg(value), s.exact_mask(mask, type.bits), address=_address(s, op))


def _store_in_pieces(s: X86State, op: Op, total: int) -> None:
    reg, size, start = s.reg(op.operands[1]), op.operands[1].type.size, 0
    while start < total:
        piece = 1 << (total - start).bit_length() - 1
        source, form = reg, _part_store(s, start, piece)
        if form is None:
            source = shuffled(s, reg, reg, 8, size, range(start, start + piece))
        s.perform(form or s.isa.store(VECTOR, piece), source, address=_address(s, op, start))
        start += piece


def _spread_access(s: X86State, op: Op, type: Type) -> tuple[str, Address, Reg]:
    """The mnemonic's ending, the address, and a copy of the mask for the instruction to use up."""
    distances, mask = op.operands[-2:]
    if type.bits < 32 or type.lanes == 1:
        raise UnsupportedError
    base = s.address(op.operands[0], op.attr.offset, indexed=False)
    address = Address(base.base, base.offset, s.reg(distances))
    exact = s.exact_mask(mask, type.bits)
    copy = s.emit(s.isa.copy(exact.bank, max(type.size, 16)), exact)
    return LANE_LETTERS[distances.type.bits] + packed_suffix(type.bits), address, copy


def _gather(s: X86State, op: Op) -> Reg:
    type = op.result.type
    is_slow = s.isa.cpu.timing(Kind.GATHER_LANE).slots > _SLOTS_BY_HAND
    if is_slow and isinstance(op.operands[-1], Constant):
        raise UnsupportedError  # plain loads are quicker, where they need no branches
    ending, address, mask = _spread_access(s, op, type)
    v, memory = letter(type.size), "m" + letter(op.operands[1].type.size)
    operands = f"{v}=0 {{1}} {memory}" if s.isa.evex else f"{v}=0 {memory} {v}1"
    form = s.form(f"vgather{ending} {operands}", *[Kind.GATHER_LANE] * type.lanes, effect=_read(op))
    # A zero of its own, since the result's register must be no other operand's.
    zero = s.emit(s.form("vxorps x= x= x=", Kind.MOVE))
    zero.size = max(type.size, 16)
    return s.emit(form, zero, mask, address=address)


def _scatter(s: X86State, op: Op) -> None:
    value, distances = op.operands[1:3]
    ending, address, mask = _spread_access(s, op, value.type)
    template = f"vscatter{ending} m{letter(distances.type.size)} {{1}} {letter(value.type.size)}0"
    form = s.form(template, *[Kind.SCATTER_LANE] * value.type.lanes, effect=ORDERED)
    s.perform(form, s.reg(value), mask, address=address)


def _prefetch(s: X86State, op: Op) -> None:
    s.perform(s.form("prefetcht0 m", Kind.INTEGER_LOAD, effect=ORDERED), address=_address(s, op))


def _atomic_add(s: X86State, op: Op) -> Reg:
    form = s.form("lock xadd m q=0", Kind.INTEGER_LOAD, Kind.INTEGER_STORE, effect=ORDERED)
    return s.emit(form, s.reg(op.operands[1]), address=s.address(op.operands[0], 0))


def _compare_swap(s: X86State, op: Op) -> Reg:
    pointer, expected, new = map(s.reg, op.operands)
    form = s.form("lock cmpxchg m q1", Kind.INTEGER_LOAD, Kind.INTEGER_STORE, effect=ORDERED)
    inst = Inst(form, old := Reg(INTEGER, 8), [expected, new], Address(pointer), op=op)
    inst.fixed = Fixed((RAX, RCX, RDX), RAX)
    s.insts.append(inst)
    return old


RULES = {
    ops.LOAD: _load,
    ops.STORE: _store,
    ops.MASKED_LOAD: _masked_load,
    ops.MASKED_STORE: _masked_store,
    ops.GATHER: _gather,
    ops.SCATTER: _scatter,
    ops.PREFETCH: _prefetch,
    ops.ATOMIC_ADD: _atomic_add,
    ops.COMPARE_SWAP: _compare_swap,
    ops.DRAIN: lambda s, op: s.perform(s.form("sfence", Kind.INTEGER_STORE, effect=ORDERED)),
}
