"""Joins allocated instructions: two accesses into a pair, and a pointer's step into an access."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Sequence
from copy import copy
from itertools import groupby

from fmatic.machine.instructions import BANK_SIZE, NOWHERE, ORDERED, Address, Inst, Reg, Slot
from fmatic.machine.routine import Branch, Label
from fmatic.targets.aarch64.anchors import PAIR_REACH
from fmatic.targets.aarch64.assembler.templates import MEMORY, ArmForm, form
from fmatic.targets.aarch64.assembler.words import base_of, fitting, words
from fmatic.targets.aarch64.forms import ADDRESS_OF

Item = Inst | Label | Branch

_STORES = ("str", "stp")


def combine_accesses(listing: Sequence[Item]) -> list[Item]:
    combined: list[Item] = []
    for _, group in groupby(listing, lambda item: isinstance(item, Inst) and not item.fixed):
        items = list(group)
        run = [item for item in items if isinstance(item, Inst) and not item.fixed]
        combined += _spread_steps(_post_indexed(_paired(run))) if len(run) > 1 else items
    return combined


def _place(inst: Inst) -> tuple[int, int] | None:
    """The base register and offset, of an access that has no more to its address."""
    address = inst.address
    if address is None or inst.form is ADDRESS_OF or address.index:
        return None
    return base_of(address, inst.places) if isinstance(address.base, (Reg, Slot)) else None


def _data(inst: Inst) -> int:
    return inst.places[0] if inst.place == NOWHERE else inst.place


def _pairable_size(inst: Inst) -> int:
    size = inst.form.access if isinstance(inst.form, ArmForm) else 0
    is_volatile = inst.op is not None and getattr(inst.op.attr, "volatile", False)
    return size if size >= 4 and not is_volatile else 0


def _pair(low: Inst, high: Inst, size: int, offset: int) -> Inst | None:
    """Both data registers stand as uses, even of a load."""
    if offset % size or not -PAIR_REACH <= offset // size < PAIR_REACH:
        return None
    assert isinstance(low.form, ArmForm)
    r = low.form.template[4]
    pair = Inst(form(f"{low.form.name[:2]}p {r}0, {r}1, [m]"), address=low.address, op=low.op)
    pair.places = [_data(low), _data(high), *low.places[low.place == NOWHERE :]]
    return pair


def _lies_apart(inst: Inst, base: int, offset: int, size: int) -> bool:
    """Whether it is a plain access from that base, to other bytes."""
    own, place = _pairable_size(inst), _place(inst)
    return bool(own and place and place[0] == base and not offset - own < place[1] < offset + size)


def _paired(run: list[Inst]) -> list[Inst]:
    """A load rises to its partner, and a store sinks to its."""
    out: list[Inst | None] = list(run)
    single: dict[tuple[object, int, int], int] = {}
    written: dict[int, int] = {}
    touched: dict[int, int] = {}
    accesses: list[int] = []
    last_store = -1
    for at, inst in enumerate(run):
        size = _pairable_size(inst)
        if size and (place := _place(inst)):
            (base, offset), loads = place, inst.place != NOWHERE
            for other in (offset - size, offset + size):
                before = single.pop((inst.form, base, other), -1)
                if before < 0 or written.get(base, -1) >= before:
                    continue
                if loads:
                    is_free = last_store < before and touched.get(inst.place, -1) < before
                else:
                    between = accesses[bisect(accesses, before) :]
                    is_free = written.get(_data(run[before]), -1) < before and all(
                        _lies_apart(run[position], base, other, size) for position in between
                    )
                ordered = (run[before], inst) if other < offset else (inst, run[before])
                if is_free and (pair := _pair(*ordered, size, min(offset, other))):
                    out[before], out[at] = (pair, None) if loads else (None, pair)
                    touched[_data(run[before])] = at
                    break
            else:
                single[inst.form, base, offset] = at
        if inst.form.effect == ORDERED:
            last_store = at
        if inst.form.effect == ORDERED or (inst.address and inst.form is not ADDRESS_OF):
            accesses.append(at)
        for member in range(inst.form.run if inst.result and inst.form.run else 1):
            written[inst.place + member] = touched[inst.place + member] = at
        for use in inst.places:
            touched[use] = at
    return [inst for inst in out if inst]


def _is_step(inst: Inst) -> bool:
    return inst.form is ADDRESS_OF and inst.places == [inst.place]


def _post_indexed(run: list[Inst]) -> list[Inst]:
    """`users` has what has used each register as a base since it was last used otherwise."""
    out: list[Inst] = []
    users: dict[int, list[int]] = {}
    for inst in run:
        step = inst.address.offset if inst.address and _is_step(inst) else None
        if step is not None and _absorb(out, users.pop(inst.place, []), step):
            continue
        has_base = _place(inst) and inst.address and inst.address.registers
        others = inst.places[:-1] if has_base else inst.places
        if has_base:
            users.setdefault(inst.places[-1], []).append(len(out))
        for place in (*others, inst.place):
            if place < BANK_SIZE:
                users.pop(place, None)
        out.append(inst)
    return out


def _absorb(out: list[Inst], users: list[int], step: int) -> bool:
    """The last access at offset zero takes the step, and those after it allow for that."""
    later: dict[int, Inst] = {}
    for at in reversed(users):
        inst, address = copy(out[at]), out[at].address
        assert address is not None
        if address.offset == 0:
            if not _take_step(inst, step):
                return False
            for position, changed in (*later.items(), (at, inst)):
                out[position] = changed
            return True
        inst.address = Address(address.base, address.offset - step)
        if len(words(inst)) > 1:
            return False
        later[at] = inst
    return False


def _take_step(inst: Inst, step: int) -> bool:
    assert isinstance(inst.form, ArmForm)
    (access,) = words(inst)
    shape = access.encoding.shape
    numbers = access.numbers[:-1] if shape.endswith("#<>]") else access.numbers
    if inst.folded != NOWHERE or not fitting(
        f"{shape.split(', [')[0]}, [x<>], #<>", [*numbers, step]
    ):
        return False
    inst.form = form(inst.form.template.replace(MEMORY, f"[x{len(inst.places) - 1}], #i"))
    inst.address, inst.immediate = None, step
    return True


def _spread_steps(run: list[Inst]) -> list[Inst]:
    """Two stores share no dispatch group, so a step that follows them goes free between them."""
    out: list[Inst] = []
    for inst in run:
        to = len(out)
        for at in reversed(range(1, len(out))) if _is_step(inst) else ():
            stores = out[at].form.name in _STORES
            if not (stores or _is_step(out[at])) or inst.place in out[at].places:
                break
            if stores and out[at - 1].form.name in _STORES:
                to = at
        out.insert(to, inst)
    return out
