"""Proves an allocation right, by running it on names instead of numbers.

The state says which values each register and stack offset is sure to hold. Where paths meet it
keeps what all agree on, until nothing changes. Every use must then find its value where the
instruction looks for it. This reads only what will be encoded, and none of the allocator's books.
"""

from __future__ import annotations

from fmatic.machine.backend import CpuTarget
from fmatic.machine.instructions import (
    BANK_SIZE,
    BANKS,
    MEMBER,
    VECTOR,
    Inst,
    Reg,
    Slot,
    Transfer,
    mask_of,
)
from fmatic.machine.routine import Block, Edge, Routine

_PLACES = len(BANKS) * BANK_SIZE
_WORD = 8
_LARGEST_SLOT = 64
_NOTHING: frozenset[Reg] = frozenset()

# A key is a place, or `_PLACES` plus a stack offset.
State = dict[int, frozenset[Reg]]


class AllocationError(AssertionError):
    """The compiler's own fault."""


def check_allocation(routine: Routine, target: CpuTarget) -> None:
    states: dict[Block, State] = {
        routine.blocks[0]: {place: frozenset([reg]) for reg, place in routine.arrivals.items()}
    }
    # States only shrink, so a use that fails on the way would fail at the end too.
    stale = {routine.blocks[0]}
    while stale:
        for block in routine.blocks:
            if block in stale:
                stale.remove(block)
                state = dict(states[block])
                for inst in block.insts:
                    _run(inst, state, routine, target)
                for edge in block.exits:
                    arriving = _cross(edge, dict(state), routine, target)
                    known = states.get(edge.target)
                    if known is not None:
                        arriving = {k: v & arriving.get(k, _NOTHING) for k, v in known.items()}
                    if arriving != known:
                        states[edge.target] = arriving
                        stale.add(edge.target)


def _cross(edge: Edge, state: State, routine: Routine, target: CpuTarget) -> State:
    for inst in edge.moves:
        _run(inst, state, routine, target)
    params: dict[Reg, list[Reg]] = {}
    for argument, param in zip(edge.arguments, edge.target.params, strict=True):
        params.setdefault(argument, []).append(param)
    # Dropping the dead means that no stale copy is left when a loop defines a value again.
    live = edge.target.live_in
    arriving = {}
    for key, regs in state.items():
        lasting = [reg for reg in regs if reg in live or reg.constant]
        lasting += [param for reg in regs for param in params.get(reg, ())]
        if lasting:
            arriving[key] = frozenset(lasting)
    return arriving


def _run(inst: Inst, state: State, routine: Routine, target: CpuTarget) -> None:
    def require(holds: object, fault: str) -> None:
        if not holds:
            raise AllocationError(f"{routine.name}: `{inst.form}` {fault}")

    if inst.place >= 0:
        written = 1 << inst.place
        require(written & routine.touched, "writes a register that the prologue does not know of")
        usable = mask_of(target.convention.allocatable[inst.place // BANK_SIZE])
        require(written & usable, "writes a reserved register")
    if type(inst) is Transfer:
        _transfer(inst, state)
        return
    for reg, place in zip(inst.uses, inst.places, strict=True):
        require(reg in state.get(place, _NOTHING), f"does not find its operand in place {place}")
    if inst.reloaded:
        assert inst.address is not None
        if inst.reloaded.home:
            require(inst.address is inst.reloaded.home.address, "reads another value's home")
        else:
            require(inst.reloaded in state.get(_key(inst), _NOTHING), "reads the wrong slot")
    if inst.form.ties:
        require(inst.place in [inst.places[tie] for tie in inst.ties()], "breaks its tie")
    if inst.form is MEMBER:
        require(inst.place == inst.places[0] + inst.immediate, "is outside its run")
    elif count := inst.form.run:
        start = inst.place if inst.result else inst.places[0]
        run = list(range(start, start + count))
        if inst.result:
            state.update(dict.fromkeys(run, _NOTHING))
        else:
            require(inst.places[:count] == run, "has operands that are not neighbours")
    if inst.fixed:
        fixed = inst.fixed
        require((inst.places, inst.place) == (list(fixed.uses), fixed.result), "is misplaced")
        for place in [key for key in state if key < _PLACES]:
            whole = [r for r in state[place] if r.bank != VECTOR or r.size <= fixed.vector_bytes]
            state[place] = _NOTHING if fixed.clobbers >> place & 1 else frozenset(whole)
    if inst.result:
        require(inst.place // BANK_SIZE == inst.result.bank, "writes the wrong bank")
        state[inst.place] = frozenset([inst.result])


def _key(inst: Inst) -> int:
    assert inst.address is not None
    assert isinstance(inst.address.base, Slot)
    return _PLACES + inst.address.base.offset + inst.address.offset


def _transfer(inst: Inst, state: State) -> None:
    place = inst.places[0] if inst.places else inst.place
    size = inst.form.size if place // BANK_SIZE == VECTOR else _WORD
    source = inst.places[0] if inst.places else _key(inst)
    moved = frozenset(reg for reg in state.get(source, _NOTHING) if reg.size <= size)
    if inst.place >= 0:
        state[inst.place] = moved
        return
    start = _key(inst)
    for key in range(max(_PLACES, start - _LARGEST_SLOT), start + size, _WORD):
        if key in state:
            state[key] = frozenset(reg for reg in state[key] if key + reg.size <= start)
    state[start] = moved
