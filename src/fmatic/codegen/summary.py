"""Reports what each loop came to, for `explain`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, field
from typing import NamedTuple

from fmatic.codegen.work import work_of
from fmatic.ir import ops, remarks
from fmatic.ir.core import Op, known_int
from fmatic.ir.records import record
from fmatic.machine.backend import CpuTarget
from fmatic.machine.cost import Cost, Work, cost
from fmatic.machine.cpu import Cpu
from fmatic.machine.instructions import BANK_SIZE, INTEGER, VECTOR, Inst, Reg, Transfer
from fmatic.machine.routine import Block, MachineLoop, Routine


@record
class CodeSummary(remarks.Remark):
    """One trip of a loop, or at depth 0 what a function does outside its loops.

    Inner loops are left out, and follow with a greater depth. Both arms of an `if` count.
    """

    _: KW_ONLY
    function: str
    loop: Op | None = field(repr=False)
    depth: int
    trips: int | None  # where it is a constant
    instructions: int
    work: Work
    cost: Cost
    chain: tuple[Op, ...] = field(repr=False)  # the origins of its longest recurrence, last first
    vector_registers: int
    integer_registers: int
    spills: int
    reloads: int


def summarise(routine: Routine, target: CpuTarget) -> None:
    own: dict[MachineLoop | None, list[Block]] = {loop: [] for loop in (None, *routine.loops)}
    for block in routine.blocks:
        if not block.cold:
            own[block.loop].append(block)
    for loop, blocks in own.items():
        remarks.record(_summary(routine, loop, blocks, target.cpu))


def _summary(
    routine: Routine, loop: MachineLoop | None, blocks: Sequence[Block], cpu: Cpu
) -> CodeSummary:
    # A lone exit's jump is nearly always a fall through.
    insts = [i for b in blocks for i in (b.insts[:-1] if len(b.exits) == 1 else b.insts)]
    for block in blocks:
        edges = [edge for edge in block.exits if loop is None or loop in edge.target.loops()]
        insts += [move for edge in edges for move in edge.moves]
    banks = [p // BANK_SIZE for p in {p for inst in insts for p in (inst.place, *inst.places)}]
    stacked = [inst for inst in insts if type(inst) is Transfer and inst.address]
    spills = sum(inst.place < 0 for inst in stacked)
    reloads = len(stacked) - spills + sum(bool(i.reloaded and i.reloaded.slot) for i in insts)
    work = work_of(insts)
    recurrence = _recurrence(loop, cpu) if loop else _START
    bounds = cost(work, cpu, recurrence.cycles)
    op = loop.op if loop else None
    counted = op if op and op.code is ops.FOR else None
    name = f"loop {counted.attr.name}" if counted else "a loop" if op else routine.name
    text = (
        f"{name}: {len(insts)} instructions, {bounds.cycles:.3g} cycles ({bounds.bottleneck}), "
        f"{banks.count(VECTOR)} vector and {banks.count(INTEGER)} integer registers, "
        f"{spills} spills, {reloads} reloads"
    )
    return CodeSummary(
        "registers",
        text,
        op.location if op else None,
        function=routine.name,
        loop=op,
        depth=loop.depth + 1 if loop else 0,
        trips=known_int(counted.operands[0]) if counted else None,
        instructions=len(insts),
        work=work,
        cost=bounds,
        chain=tuple(recurrence.origins()),
        vector_registers=banks.count(VECTOR),
        integer_registers=banks.count(INTEGER),
        spills=spills,
        reloads=reloads,
    )


class _Chain(NamedTuple):
    """Instructions that each wait for the one before."""

    cycles: float
    last: Inst | None
    earlier: _Chain | None

    def origins(self) -> Iterator[Op]:
        link: _Chain | None = self
        while link and link.last:
            if link.last.op:
                yield link.last.op
            link = link.earlier


_START = _Chain(0.0, None, None)


def _recurrence(loop: MachineLoop, cpu: Cpu) -> _Chain:
    """The longest chain of latencies from a parameter to its own next value."""
    header = loop.blocks[0]
    chains = {param: {param: _START} for param in header.params}
    for block in loop.blocks:
        for inst in block.insts:
            if inst.result:
                chains[inst.result] = _extend(inst, chains, cpu)
    closed = [
        chains.get(argument, {}).get(param, _START)
        for edge in header.entries[1:]
        for param, argument in zip(header.params, edge.arguments, strict=True)
    ]
    return max(closed, key=lambda chain: chain.cycles, default=_START)


def _extend(inst: Inst, chains: dict[Reg, dict[Reg, _Chain]], cpu: Cpu) -> dict[Reg, _Chain]:
    latency = max([cpu.timing(kind, inst.form.size).latency for kind in inst.form.kinds], default=0)
    longest: dict[Reg, _Chain] = {}
    for reg in inst.uses:
        for param, chain in chains.get(reg, {}).items():
            if chain.cycles + latency >= longest.get(param, _START).cycles:
                longest[param] = _Chain(chain.cycles + latency, inst, chain)
    return longest
