"""Selection rules for memory. NEON has no masks, gathers or scatters: legalisation expands them."""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.core import Op
from fmatic.machine.cpu import Kind
from fmatic.machine.instructions import ORDERED, READS, Reg
from fmatic.machine.patterns import part_of
from fmatic.targets.aarch64 import forms
from fmatic.targets.aarch64.assembler.encodings import LETTERS
from fmatic.targets.aarch64.assembler.templates import form
from fmatic.targets.aarch64.selector import ArmState, bank_of

# The last barrier keeps later plain accesses behind it, as x86 and `ldaddal` do.
_EXCLUSIVE_ADD = (
    "ldaxr X16, [x0]; add X16, X16, x1; stlxr W17, X16, [x0]; cbnz W17, .+-12; dmb ish;"
    "sub x=, X16, x1"
)
_EXCLUSIVE_SWAP = (
    "dmb ish; ldaxr X16, [x0]; eor X17, X16, x1; cbnz X17, .+12; stlxr W17, x2, [x0];"
    "cbnz W17, .+-16; dmb ish; mov x=, X16"
)


def _load(s: ArmState, op: Op) -> Reg:
    type = op.results[0].type
    made = forms.load(bank_of(type), type.size, ORDERED if op.attr.volatile else READS)
    return s.emit(made, address=s.address(op.operands[0], op.attr.offset, type.size))


def _store(s: ArmState, op: Op) -> None:
    pointer, value = op.operands
    size = value.type.size
    made = forms.store(bank_of(value.type), size)
    whole, start = part_of(value) or (value, 0)
    if start and not start % size:
        template = f"st1 {{v0.{LETTERS[size]}}}[{start // size}], [m]"
        made, value = form(template, Kind.STORE, effect=ORDERED), whole
    s.perform(made, s.reg(value), address=s.address(pointer, op.attr.offset, size))


def _prefetch(s: ArmState, op: Op) -> None:
    made = form("prfm pldl1keep, [m]", Kind.INTEGER_LOAD, effect=ORDERED)
    s.perform(made, address=s.address(op.operands[0], op.attr.offset, 1))


def _atomic_add(s: ArmState, op: Op) -> Reg:
    template = "ldaddal x1, x=, [x0]" if "lse" in s.features else _EXCLUSIVE_ADD
    made = form(template, Kind.INTEGER_LOAD, Kind.INTEGER_STORE, effect=ORDERED)
    return s.emit(made, *map(s.reg, op.operands))


def _compare_swap(s: ArmState, op: Op) -> Reg:
    made = form(_EXCLUSIVE_SWAP, Kind.INTEGER_LOAD, Kind.INTEGER_STORE, effect=ORDERED)
    return s.emit(made, *map(s.reg, op.operands))


RULES = {
    ops.LOAD: _load,
    ops.STORE: _store,
    ops.PREFETCH: _prefetch,
    ops.ATOMIC_ADD: _atomic_add,
    ops.COMPARE_SWAP: _compare_swap,
    ops.DRAIN: lambda s, op: s.perform(form("dmb ish", Kind.INTEGER_STORE, effect=ORDERED)),
}
