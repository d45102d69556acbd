"""Register allocation: one forward walk that evicts the farthest next use, and never fails.

A live value that no register holds can always be had again, from its home or from its slot. So
eviction only forgets. The first reload of a value without a home gives it a slot, which is filled
where the value is defined, and that dominates every reload. Each block starts from what one
predecessor left, and the other edges get the moves that make them agree.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from math import inf
from typing import TYPE_CHECKING

from fmatic.codegen.deadlines import Reach
from fmatic.codegen.frame import lay_out_frame
from fmatic.codegen.liveness import last_uses
from fmatic.codegen.moves import Location, Move, Mover
from fmatic.codegen.residents import Residents
from fmatic.late import Late
from fmatic.machine.backend import CpuTarget
from fmatic.machine.instructions import (
    MEMBER,
    NOWHERE,
    READS,
    RETURN,
    VECTOR,
    Address,
    Fixed,
    Inst,
    Reg,
    Slot,
    mask_of,
)
from fmatic.machine.routine import Block, Edge, MachineLoop, Routine

if TYPE_CHECKING:
    from fmatic.codegen import distances as next_uses
else:
    next_uses = Late("fmatic.codegen.distances")

_CLEAN = 4  # how much sooner a value may be needed and still go first, if it needs no store


def allocate_registers(routine: Routine, target: CpuTarget) -> None:
    allocator = _Allocator(routine, target)
    bodies = [allocator.walk(block) for block in routine.blocks]
    for block in routine.blocks:
        for edge in block.exits:
            allocator.reconcile(edge)
    spills: list[tuple[float, float, Slot]] = [(-1, inf, s) for s in allocator.mover.spare_slots]
    spills += [(*allocator.distances.lifetime(r), r.slot) for r in allocator.spilled if r.slot]
    for block, insts in zip(routine.blocks, bodies, strict=True):
        block.insts = allocator.with_spills(block, insts) if allocator.spilled else insts
    routine.touched = allocator.touched | allocator.mover.touched
    lay_out_frame(routine, spills)


class _Allocator:
    def __init__(self, routine: Routine, target: CpuTarget) -> None:
        self.routine = routine
        self.target = target
        self.mover = Mover(target)
        self.banks = self.mover.banks
        self.preserved = target.convention.preserved
        self.residents = Residents(target)
        self.kept: dict[MachineLoop | None, set[Reg]] = {None: set()}  # each loop's residents
        self.carrying: dict[MachineLoop | None, int] = {None: 0}  # the places of its parameters
        self.endings: dict[Block, dict[Reg, int]] = {}
        self.spilled: list[Reg] = []
        self.touched = 0
        # The state within a block.
        self.block = routine.blocks[0]
        self.at = 0
        self.out: list[Inst] = []
        self.where: dict[Reg, int] = {}
        self.taken = 0
        self.reserved = 0
        self.awaited = 0  # places that later values wish for
        self.last: dict[Reg, int] = {}
        self.loads: dict[Reg, Inst] | None = None

    @cached_property
    def distances(self) -> next_uses.Distances:
        return next_uses.Distances(self.routine)

    def walk(self, block: Block) -> list[Inst]:
        self.block, self.out, self.loads = block, [], None
        self.enter(block)
        self.last = last = last_uses(block)
        for reg in self.kept[block.loop]:
            last.pop(reg, None)
        where = self.where
        awaited = {} if block.loop else _look_ahead(block, last)
        for at, inst in enumerate(block.insts):
            self.at, self.awaited = at, awaited.get(at, 0)
            if inst.fixed:
                self.obey(inst, inst.fixed)
                continue
            inst.places = [where.get(reg, NOWHERE) for reg in inst.uses]
            if NOWHERE in inst.places:
                self.gather(inst)
            start = self.line_up(inst) if inst.form.run else NOWHERE
            for reg in inst.uses:
                if last.get(reg) == at and reg in where:
                    self.taken ^= 1 << where.pop(reg)
            result = inst.result
            if result:
                if inst.form.ties:
                    inst.place = self.tie(inst, result)
                elif inst.form is MEMBER:
                    inst.place = inst.places[0] + inst.immediate
                else:
                    inst.place = self.claim(result) if start == NOWHERE else start
                self.define(result, inst.place)
            self.out.append(inst)
        self.endings[block] = where
        for edge in block.exits:
            for param, argument in zip(edge.target.params, edge.arguments, strict=True):
                if not param.wish and argument in where and not block.cold:
                    param.wish = 1 << where[argument]
        return self.out

    # Entering a block.

    def enter(self, block: Block) -> None:
        self.where, self.taken = {}, 0
        if not block.entries:
            for reg, place in self.routine.arrivals.items():
                if reg in block.live_in:
                    self.hold(reg, place)
        elif block.loop and block.is_header:
            self.enter_loop(block, block.loop)
        else:
            edge = min(reversed(block.entries), key=lambda edge: edge.source.cold)
            kept = self.kept[block.loop]
            for reg, place in self.endings[edge.source].items():
                if reg in block.live_in or reg in kept:
                    self.hold(reg, place)
            # Moves on the edge that skips an arm would need two more jumps, so it has first choice.
            for skip in block.entries if block.loop else ():
                if len(skip.source.exits) > len(edge.source.exits) and not skip.source.cold:
                    self.inherit(block.params, skip.arguments, self.endings[skip.source])
            self.seat(block.params, edge.arguments, self.endings[edge.source])
        self.reserved = self.carrying[block.loop]
        block.places = dict(self.where)

    def enter_loop(self, header: Block, loop: MachineLoop) -> None:
        edge = header.entries[0]
        held = self.endings[edge.source]
        residents = self.residents.choose(loop, held)
        safe = self.residents.safe_places(loop)
        for reg in residents:
            if reg in held and safe >> held[reg] & 1:
                self.hold(reg, held[reg])
        late = [reg for reg in residents if reg not in self.where]
        if not loop.calls:
            self.seat(header.params, edge.arguments, held)
        for reg in late:
            free = self.banks[reg.bank] & ~self.taken & safe
            if free:
                self.hold(reg, self.pick(reg, free))
        if loop.calls:
            self.seat(header.params, edge.arguments, held)
        self.kept[loop] = {reg for reg in residents if reg in self.where}
        self.carrying[loop] = mask_of([self.where[p] for p in header.params if p in self.where])

    def inherit(
        self, params: Sequence[Reg], arguments: Sequence[Reg], held: dict[Reg, int]
    ) -> None:
        for param, argument in zip(params, arguments, strict=True):
            if (
                param not in self.where
                and argument in held
                and not self.taken >> held[argument] & 1
            ):
                self.hold(param, held[argument])

    def seat(self, params: Sequence[Reg], arguments: Sequence[Reg], held: dict[Reg, int]) -> None:
        """A parameter takes its argument's register, or else a free one, or else a slot."""
        self.inherit(params, arguments, held)
        for param in params:
            free = self.banks[param.bank] & ~self.taken
            if param not in self.where and free:
                self.hold(param, self.pick(param, free))
            if param in self.where:
                param.wish = 1 << self.where[param]
            else:
                self.storage(param)

    # Choosing registers.

    def hold(self, reg: Reg, place: int) -> None:
        self.where[reg] = place
        self.taken |= 1 << place

    def define(self, reg: Reg, place: int) -> None:
        self.touched |= 1 << place
        if reg in self.last or reg in self.block.live_out:
            self.hold(reg, place)

    def pick(self, reg: Reg, free: int) -> int:
        free = free & _wish(reg) or free & ~self.reserved or free
        free = free & (self.touched | ~self.preserved) or free
        free = free & ~self.awaited or free
        return (free & -free).bit_length() - 1

    def claim(self, reg: Reg, pinned: int = 0) -> int:
        """A place for `reg` outside `pinned`, emptied if need be."""
        allowed = self.banks[reg.bank] & ~pinned
        free = allowed & ~self.taken
        if free:
            return self.pick(reg, free)
        victim = max([r for r, place in self.where.items() if allowed >> place & 1], key=self.idle)
        return self.evict(victim)

    def idle(self, reg: Reg) -> int:
        distance = self.distances.to_next_use(reg, self.block, self.at)
        if reg in self.kept[self.block.loop]:
            return distance
        return distance * _CLEAN if reg.slot or self.home(reg) else distance

    def evict(self, reg: Reg) -> int:
        self.home(reg)
        place = self.where.pop(reg)
        self.taken ^= 1 << place
        return place

    def tie(self, inst: Inst, result: Reg) -> int:
        """The result overwrites an operand that dies here, or else a copy of one."""
        places, ties = inst.places, inst.ties()
        dying = [places[tie] for tie in ties if not self.taken >> places[tie] & 1]
        if dying:
            wish = _wish(result) if len(dying) > 1 else 0
            return next((place for place in dying if wish >> place & 1), dying[0])
        tie = ties[0]
        place = self.claim(result, mask_of(places[:tie] + places[tie + 1 :]))
        if place != places[tie]:
            self.out.append(self.mover.move(place, places[tie], inst.uses[tie]))
            places[tie] = place
        return place

    def line_up(self, inst: Inst) -> int:
        """Clears the run of registers that takes the fewest moves, and puts the operands there."""
        count, bank = inst.form.run, self.banks[VECTOR]
        members = [] if inst.result else inst.uses[:count]
        where, busy, run = self.where, self.taken, (1 << count) - 1

        def trouble(start: int) -> tuple[int, int]:
            ready = sum([where[reg] == place for place, reg in enumerate(members, start)])
            others = busy & ~mask_of([where[reg] for reg in members]) & run << start
            unsaved = self.preserved & ~self.touched & run << start
            return others.bit_count() - ready, unsaved.bit_count()

        start = min([p for p in range(bank.bit_length()) if bank >> p & run == run], key=trouble)
        moves: list[Move] = [(place, where[reg], reg) for place, reg in enumerate(members, start)]
        busy |= run << start
        self.touched |= run << start
        for reg, place in list(where.items()):
            if reg in members:
                self.taken ^= 1 << where.pop(reg)
            elif run << start >> place & 1:
                self.evict(reg)
                if free := bank & ~busy:
                    self.hold(reg, self.pick(reg, free))
                    busy |= 1 << where[reg]
                    moves.append((where[reg], place, reg))
        for place, reg in enumerate(members, start):
            self.hold(reg, place)
        self.out += self.mover.at_once(moves, busy)
        inst.places = [where[reg] for reg in inst.uses]
        return start

    # Getting values back.

    def home(self, reg: Reg) -> Inst | None:
        """A load becomes its value's home if its address is still at hand, and then keeps that."""
        if reg.home or reg.slot or reg.bank != VECTOR or reg not in self.last:
            return reg.home
        if self.loads is None:
            self.loads = _reloadable(self.block, self.last)
        load, end = self.loads.get(reg), self.last[reg]
        if load and all(
            self.last.get(part, end) >= end or part in self.where for part in load.uses
        ):
            reg.home = load
            for part in load.uses:
                if self.last.get(part, end) < end:
                    self.last[part] = end
                    self.distances.add_use(part, self.block, end)
        return reg.home

    def storage(self, reg: Reg) -> Slot | None:
        """Where a value that is in no register can be had: its slot, or None for its home."""
        if reg.home is None and reg.slot is None:
            reg.slot = Slot(reg.size)
            self.spilled.append(reg)
        return reg.slot

    def location(self, reg: Reg, held: dict[Reg, int]) -> Location | None:
        return held[reg] if reg in held else self.storage(reg)

    def gather(self, inst: Inst) -> None:
        """Brings the missing operands into registers, but for one that can stay in memory."""
        for reg in inst.uses:
            if reg not in self.where and self.fold_reload(inst, reg):
                break
        for reg in inst.uses:
            self.fetch(reg, inst.uses)
        inst.places = [self.where[reg] for reg in inst.uses]

    def fetch(self, reg: Reg, beside: Sequence[Reg]) -> None:
        if reg in self.where:
            return
        parts = reg.home.uses if reg.home else []
        for part in parts:
            self.fetch(part, [*beside, *parts])
        place = self.claim(reg, mask_of([self.where[r] for r in beside if r in self.where]))
        load = self.mover.move(place, self.storage(reg), reg)
        load.places = [self.where[part] for part in parts]
        self.out.append(load)
        self.hold(reg, place)

    def fold_reload(self, inst: Inst, reg: Reg) -> bool:
        operand, form = inst.sole_operand(reg), inst.form
        if operand not in form.reads or self.target.folding == "never":
            return False
        has_room = self.banks[reg.bank] & ~self.taken
        if has_room and self.last.get(reg, inf) > self.at and self.block.loop is None:
            return False
        if operand in form.ties and not any(
            tie != operand and self.last.get(inst.uses[tie]) == self.at for tie in form.ties
        ):
            return False
        slot, home, width = self.storage(reg), reg.home, form.reads[operand]
        if slot and width <= slot.size:
            inst.fold(operand, Address(slot))
        elif home and home.address and reg.constant and width <= home.form.width:
            inst.fold(operand, home.address)
        elif home and home.address and form.takes(operand, home.form):
            inst.fold(operand, home.address, spread=width != home.form.width)
        else:
            return False
        inst.reloaded = reg
        return True

    # Calls, returns and edges.

    def obey(self, inst: Inst, fixed: Fixed) -> None:
        """Puts the operands in their fixed places, and moves what must last out of the way.

        A rare call saves and restores registers itself. A slot would be filled on the usual path.
        """
        where, busy = self.where, self.taken
        moves: list[Move] = [
            (place, self.location(reg, where), reg)
            for reg, place in zip(inst.uses, fixed.uses, strict=True)
        ]
        ruined = fixed.clobbers | mask_of(fixed.uses)
        is_rare, restored = self.block.cold and self.routine.shares_slots, list[Move]()
        for reg, place in list(where.items()):
            dies = self.last.get(reg, inf) <= self.at or inst.form is RETURN
            cut = reg.bank == VECTOR and reg.size > fixed.vector_bytes
            if dies or cut or ruined >> place & 1:
                self.evict(reg)
                free = self.banks[reg.bank] & ~(busy | ruined)
                free &= self.touched if is_rare else -1  # so that the prologue saves no more
                if free and not dies and not cut and not reg.home:
                    self.hold(reg, self.pick(reg, free))
                    busy |= 1 << where[reg]
                    moves.append((where[reg], place, reg))
                elif is_rare and not (dies or reg.home or reg.slot):
                    free = (
                        self.banks[reg.bank] & ~busy & (self.touched | ruined)
                        if place == fixed.result
                        else 1 << place
                    )
                    if free := free & ~mask_of([fixed.result] if inst.result else []):
                        self.hold(reg, self.pick(reg, free))
                        busy |= 1 << where[reg]
                        moves.append((self.mover.shelf(place, reg.size), place, reg))
                        restored.append((where[reg], moves[-1][0], reg))
        self.out += self.mover.at_once(moves, busy)
        inst.places, inst.place = list(fixed.uses), fixed.result
        self.out += inst, *(self.mover.move(*move) for move in restored)
        if inst.result:
            self.define(inst.result, fixed.result)

    def reconcile(self, edge: Edge) -> None:
        held, wanted = self.endings[edge.source], edge.target.places
        arguments = dict(zip(edge.target.params, edge.arguments, strict=True))
        moves: list[Move] = []
        for reg, place in wanted.items():
            source = arguments.get(reg, reg)
            moves.append((place, self.location(source, held), source))
        for param, argument in arguments.items():
            if param.slot and param not in wanted:
                moves.append((param.slot, self.location(argument, held), argument))
        edge.moves = self.mover.at_once(moves, 0)

    def with_spills(self, block: Block, insts: Sequence[Inst]) -> list[Inst]:
        """Stores each value that has a slot, as soon as it is defined."""
        move = self.mover.move
        arriving = block.params if block.entries else self.routine.arrivals
        out = [move(r.slot, block.places[r], r) for r in arriving if r.slot and r in block.places]
        for inst in insts:
            out.append(inst)
            if inst.result and inst.result.slot:
                out.append(move(inst.result.slot, inst.place, inst.result))
        return out


def _reloadable(block: Block, last: dict[Reg, int]) -> dict[Reg, Inst]:
    """The loads whose memory stays unchanged for as long as their values live."""
    reach = Reach(block)
    # Operands in fixed places are moved all at once, with no register to spare for an address.
    fixed = {reg for inst in block.insts if inst.fixed for reg in inst.uses}
    loads = {}
    for inst in block.insts:
        reg = inst.result
        is_load = inst.form.effect == READS and inst.address and inst.uses == inst.address.registers
        is_alone = reg not in fixed and not inst.form.run
        if is_load and reg in last and is_alone and reach.allows(inst, last[reg]):
            loads[reg] = inst
    return loads


def _look_ahead(block: Block, last: dict[Reg, int]) -> dict[int, int]:
    """By position, the places that are wished for from there to the next call.

    An operand that a result may overwrite takes on that result's wish.
    """
    awaited, places = {}, 0
    for at, inst in reversed(list(enumerate(block.insts))):
        if inst.fixed:
            places = 0
            continue
        if inst.result and (wish := inst.result.wish):
            places |= wish
            for operand in (inst.uses[tie] for tie in inst.ties()):
                if last.get(operand) == at and not (operand.constant or _wish(operand)):
                    operand.wish = wish
        awaited[at] = places
    return awaited


def _wish(reg: Reg) -> int:
    """The place of the nearest parameter downstream that has one."""
    if reg.wish or reg.leader is None:
        return reg.wish
    leader = reg.leader
    return leader.wish or (leader.leader.wish if leader.leader else 0)
