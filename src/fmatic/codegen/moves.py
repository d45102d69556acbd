"""Copies, spills and reloads, alone or as one simultaneous step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from fmatic.machine.backend import CpuTarget
from fmatic.machine.instructions import BANKS, VECTOR, Address, Inst, Reg, Slot, Transfer, mask_of

Location = int | Slot
Move = tuple[Location, Location | None, Reg]  # to, from (None is the value's home), what


class Mover:
    def __init__(self, target: CpuTarget) -> None:
        self.target = target
        self.banks = [mask_of(target.allocatable(bank)) for bank in BANKS]
        self.touched = 0
        self._spares: dict[tuple[str, int], Slot] = {}

    @property
    def spare_slots(self) -> list[Slot]:
        return list(self._spares.values())

    def move(self, to: Location, source: Location | None, reg: Reg) -> Inst:
        """At least one end is a register."""
        if isinstance(to, Slot):
            assert isinstance(source, int)
            inst: Inst = Transfer(self.target.store_form(reg.bank, reg.size), address=Address(to))
            inst.places = [source]
            return inst
        if source is None:
            home = reg.home
            assert home is not None
            inst = Inst(home.form, reg, (), home.address, home.immediate, home.op)
        elif isinstance(source, Slot):
            inst = Transfer(self.target.load_form(reg.bank, reg.size), address=Address(source))
        else:
            inst = Transfer(self.target.copy_form(reg.bank, reg.size))
            inst.places = [source]
        inst.place = to
        self.touched |= 1 << to
        return inst

    def at_once(self, moves: Sequence[Move], busy: int) -> list[Inst]:
        """Reads every source before it is overwritten. Needs no free register, but uses any."""
        pending = {to: (source, reg) for to, source, reg in moves if to != source}
        if not pending:
            return []
        busy |= mask_of([end for move in moves for end in move[:2] if isinstance(end, int)])
        readers = Counter(source for source, _ in pending.values())
        ready = [to for to in reversed(pending) if not readers[to]]
        insts: list[Inst] = []
        while pending:
            if not ready:
                # Only cycles are left. Setting one source aside opens its cycle.
                to, (source, reg) = next(iter(pending.items()))
                assert source is not None
                aside = self._free(reg.bank, busy) if isinstance(source, int) else None
                spare = self._spare("cycle", reg.size) if aside is None else aside
                busy |= 0 if aside is None else 1 << aside
                insts += self._carry(spare, source, reg, busy)
                pending[to] = spare, reg
                ready.append(source)
            to = ready.pop()
            source, reg = pending.pop(to)
            insts += self._carry(to, source, reg, busy)
            readers[source] -= 1
            if source in pending and not readers[source]:
                ready.append(source)
        return insts

    def _carry(self, to: Location, source: Location | None, reg: Reg, busy: int) -> list[Inst]:
        if isinstance(to, int) or isinstance(source, int):
            return [self.move(to, source, reg)]
        place = self._free(reg.bank, busy)
        if place is not None:
            return [self.move(place, source, reg), self.move(to, place, reg)]
        place = self.target.allocatable(reg.bank)[0]
        whole = Reg(reg.bank, self.target.vector_sizes[-1] if reg.bank == VECTOR else reg.size)
        shelf = self._spare("borrowed", whole.size)
        through = [self.move(place, source, reg), self.move(to, place, reg)]
        return [self.move(shelf, place, whole), *through, self.move(place, shelf, whole)]

    def _free(self, bank: int, busy: int) -> int | None:
        free = self.banks[bank] & ~busy & (self.touched | ~self.target.convention.preserved)
        return (free & -free).bit_length() - 1 if free else None

    def shelf(self, place: int, size: int) -> Slot:
        """Where that register's value waits during a call."""
        return self._spare(f"register {place}", size)

    def _spare(self, purpose: str, size: int) -> Slot:
        return self._spares.setdefault((purpose, size), Slot(size))
