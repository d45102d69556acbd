"""Lets `ld2` to `ld4` and `st2` to `st4` stand for the shuffles that they do on the way.

Each shuffled byte is traced to the register that it first came from. Whole structures are loaded
where the first of their loads was, and stored where the last of their stores was, so the same bytes
are reached and no access passes a write.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import count, product

from fmatic.machine.cpu import Kind
from fmatic.machine.instructions import (
    BANK_SIZE,
    MEMBER,
    ORDERED,
    PURE,
    READS,
    VECTOR,
    Address,
    Form,
    Inst,
    Reg,
)
from fmatic.machine.routine import Block
from fmatic.targets.aarch64 import forms
from fmatic.targets.aarch64.assembler.encodings import arrangement
from fmatic.targets.aarch64.assembler.templates import ArmForm
from fmatic.targets.aarch64.shuffles import moved_bytes

_SHAPES = list(product((4, 3, 2), (8, 4, 2, 1)))  # members of a structure, and the bytes of each

Origins = list[tuple[Reg, int] | None]  # for each byte, a register and a byte of that


def use_structures(block: Block) -> None:
    origins: dict[Reg, Origins] = {}
    for inst in block.insts:
        if inst.result and (picks := moved_bytes(inst)):
            sources = [byte for reg in inst.uses for byte in origins.get(reg) or _own(reg)]
            origins[inst.result] = [sources[pick] if pick >= 0 else None for pick in picks]
    if len(origins) < 2:
        return
    loads, stores = _loads(block.insts, origins), _stores(block.insts, origins)
    if loads or stores:
        # Several stores stand for one, which takes the place of the last.
        lasts = {new: old for old, new in stores.items()}
        changes = loads | {old: [new] * (lasts[new] is old) for old, new in stores.items()}
        block.insts = _needed([new for i in block.insts for new in changes.get(i, (i,))], block)
        block.deadlines = {read: stores.get(old, old) for read, old in block.deadlines.items()}


def _needed(insts: Sequence[Inst], block: Block) -> list[Inst]:
    wanted, kept = set(block.live_out), []
    for inst in reversed(insts):
        if inst.result in wanted or inst.form.effect == ORDERED:
            kept.append(inst)
            wanted.update(inst.uses)
    return kept[::-1]


def _own(reg: Reg) -> Origins:
    return [(reg, byte) for byte in range(16)]


@cache
def _form(members: int, lane: int, effect: int) -> Form:
    loads = effect == READS
    names = ["=", *[f"+{n}" for n in range(1, members)]] if loads else range(members)
    registers = ", ".join([f"v{name}.{arrangement(lane)}" for name in names])
    kinds = (Kind.LOAD, Kind.SHUFFLE) if loads else (Kind.STORE,)
    made = ArmForm(
        f"{'ld' if loads else 'st'}{members} {{{registers}}}, [m]", kinds * members, effect
    )
    made.run = members
    return made


@cache
def _member_bytes(members: int, lane: int) -> tuple[int, ...]:
    """Where the bytes of a register lie in memory, from the first of them."""
    return tuple([byte // lane * members * lane + byte % lane for byte in range(16)])


def _loads(insts: Sequence[Inst], origins: dict[Reg, Origins]) -> dict[Inst, list[Inst]]:
    shapes = {_member_bytes(*shape): shape for shape in _SHAPES}
    loaded: dict[Reg, tuple[tuple[int, object], int, int]] = {}  # row, offset and position
    found: dict[tuple[object, tuple[int, int]], dict[int, tuple[Inst, int]]] = {}
    writes = 0
    for at, inst in enumerate(insts):
        form, result, address = inst.form, inst.result, inst.address
        writes += form.effect == ORDERED
        if result and form.width == 16 and form.effect == READS and address and not address.index:
            loaded[result] = (writes, address.base), address.offset, at
        elif result in origins:
            parts = [(loaded[o[0]], o[1]) for o in origins[result] if o and o[0] in loaded]
            rows = {row for (row, _, _), _ in parts}
            offsets = [offset + byte for (_, offset, _), byte in parts]
            if len(rows) == 1 and (shape := shapes.get(tuple([n - offsets[0] for n in offsets]))):
                first = min([position for (_, _, position), _ in parts])
                found.setdefault((rows.pop(), shape), {})[offsets[0]] = inst, first
    changes: dict[Inst, list[Inst]] = {}
    for (_, (members, lane)), row in found.items():
        for start in sorted(row):
            offsets = [start + n * lane for n in range(members)]
            if all(offset in row for offset in offsets):
                shuffles, firsts = zip(*map(row.pop, offsets), strict=True)
                load, head = insts[min(firsts)], shuffles[0].result
                assert load.address is not None
                address = Address(load.address.base, start)
                changes.setdefault(load, [load]).append(
                    Inst(_form(members, lane, READS), head, (), address, 0, load.op)
                )
                for n, shuffle in enumerate(shuffles):
                    changes[load] += [Inst(MEMBER, shuffle.result, [head], None, n)] * bool(n)
                    changes[shuffle] = []
    return changes


def _stores(insts: Sequence[Inst], origins: dict[Reg, Origins]) -> dict[Inst, Inst]:
    changes: dict[Inst, Inst] = {}
    makers = {inst.result: inst for inst in insts}
    turns = count()
    for row in _rows_of_stores(insts):
        at = 0
        while at < len(row):
            for members, lane in _SHAPES:
                stores = row[at : at + members]
                data = [byte for store in stores for byte in origins.get(store.uses[0], ())]
                if regs := _interleaved(data, members, lane):
                    made = _form(members, lane, ORDERED)
                    whole = Inst(made, None, regs, stores[0].address, 0, stores[0].op)
                    changes.update(dict.fromkeys(stores, whole))
                    _wish_for_run(regs, next(turns), makers)
                    at += members - 1
                    break
            at += 1
    return changes


def _rows_of_stores(insts: Sequence[Inst]) -> Iterator[list[Inst]]:
    """Each store starts where the one before it ends, with no other access between them."""
    row: list[Inst] = []
    end = None
    for inst in insts:
        address = inst.address
        if inst.form is forms.store(VECTOR, 16) and address and not address.index:
            if inst.op and getattr(inst.op.attr, "volatile", False):
                end = None
                continue
            if end != (address.base, address.offset):
                yield row
                row = []
            row.append(inst)
            end = address.base, address.offset + 16
        elif inst.form.effect != PURE:
            end = None
    yield row


def _interleaved(data: Origins, members: int, lane: int) -> list[Reg]:
    """The different registers whose lanes take turns in `data`, if there are such."""
    if len(data) != 16 * members:
        return []
    regs = [first[0] for first in data[: members * lane : lane] if first]
    places = _member_bytes(members, lane)
    is_whole = len(set(regs)) == members and all(
        [data[n * lane + place] for place in places] == _own(reg) for n, reg in enumerate(regs)
    )
    return regs if is_whole else []


def _wish_for_run(regs: Sequence[Reg], turn: int, makers: dict[Reg | None, Inst]) -> None:
    """The allocator takes low registers first, so runs take turns among the highest."""
    start = (VECTOR + 1) * BANK_SIZE - (turn % (16 // len(regs)) + 1) * len(regs)
    for place, reg in enumerate(regs, start):
        while (maker := makers.get(reg)) and maker.ties():
            reg = maker.uses[maker.ties()[0]]
        if not reg.constant:
            reg.wish = 1 << place
