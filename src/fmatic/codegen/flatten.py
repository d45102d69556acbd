"""Turns structured control flow and calls into blocks, and has the target select the rest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy

from fmatic.codegen.passing import Seat, argument_seats, result_places
from fmatic.ir import ops
from fmatic.ir.core import Function, Op, Passing, Region, Role, Value, i64, known_int
from fmatic.ir.ops import BUFFER_ALIGNMENT
from fmatic.ir.types import BOOL, F64, I8, I16, I32, I64, Type
from fmatic.machine.backend import CpuTarget
from fmatic.machine.instructions import (
    BANK_SIZE,
    BANKS,
    JUMP,
    NOWHERE,
    ORDERED,
    RETURN,
    TRAP,
    VECTOR,
    Address,
    Fixed,
    Inst,
    Reg,
    Slot,
)
from fmatic.machine.routine import Block, Edge, MachineLoop, Routine
from fmatic.machine.selection import Selector

_EVERY_PLACE = (1 << len(BANKS) * BANK_SIZE) - 1


def flatten(function: Function, selector: Selector, target: CpuTarget) -> Routine:
    flattener = _Flattener(function, selector, target)
    flattener.region(function.body, None)
    return flattener.routine


class _Flattener:
    """`block` is the one being filled, or None where nothing can reach."""

    def __init__(self, function: Function, selector: Selector, target: CpuTarget) -> None:
        self.selector = selector
        self.target = target
        self.routine = Routine(function.name, exported=function.exported)
        self.unsigned_result = function.unsigned_result
        self.used = {value for op in function.body.walk() for value in op.operands}
        self.labels: dict[Op, Block] = {}
        self.loop: MachineLoop | None = None
        self.cold = False
        self.buffer_bytes = 0
        self.block: Block | None = None
        self.start(Block())
        self.receive(function.params, function.passing)

    def start(self, block: Block) -> None:
        block.loop, block.cold = self.loop, self.cold
        for loop in block.loops():
            loop.blocks.append(block)
        self.routine.blocks.append(block)
        self.block, self.selector.insts = block, block.insts

    def resume(self, join: Block) -> None:
        if join.entries:
            self.start(join)

    def receiver(self, values: Sequence[Value]) -> Block:
        params = [self.selector.fresh(value.type) for value in values]
        self.selector.regs.update(zip(values, params, strict=True))
        return Block(params)

    def arguments(self, values: Sequence[Value]) -> list[Reg]:
        """An argument has the size of its parameter, so that every copy of it is whole."""
        arguments = []
        for value in values:
            reg, size = self.selector.carried(value), self.selector.fresh(value.type).size
            if reg.size != size:
                reg = self.selector.emit(self.target.copy_form(reg.bank, size), reg)
            arguments.append(reg)
        return arguments

    def leave(self, *exits: tuple[Block, list[Reg]]) -> None:
        assert self.block is not None
        for target, arguments in exits:
            Edge(self.block, target, list(arguments))
        self.block = None

    def jump(self, target: Block, arguments: list[Reg]) -> None:
        self.selector.perform(JUMP)
        self.leave((target, arguments))

    def compute(self, code: ops.Opcode, type: Type, *operands: Value) -> Value:
        op = Op(code, operands, (type,))
        self.selector.select(op)
        return op.result

    def region(self, region: Region, after: Block | None) -> Sequence[Value]:
        """A yield goes on to `after`. Without that the block stays open. Gives what is yielded."""
        buffer_bytes, select = self.buffer_bytes, self.selector.select
        for op in region.ops[:-1]:
            lower = _LOWERINGS.get(op.code)
            if lower is None:
                select(op)
                continue
            lower(self, op)
            if self.block is None:
                break
        self.buffer_bytes = buffer_bytes
        last = region.ops[-1]
        if self.block is not None:
            self.terminate(last, after)
        return last.operands

    def terminate(self, op: Op, after: Block | None) -> None:
        target = self.destination(op, after)
        if target:
            self.jump(target, self.arguments(op.operands))
        elif op.code is ops.RETURN:
            results = [self.extended(value, self.unsigned_result) for value in op.operands]
            self.selector.perform(RETURN, *results)
            places = result_places(self.target.convention, [reg.bank for reg in results])
            self.selector.insts[-1].fixed = Fixed(places)
            for reg, place in zip(results, places, strict=True):
                reg.wish = 1 << place
            self.leave()
        elif op.code is ops.UNREACHABLE:
            self.selector.perform(TRAP)
            self.leave()

    def destination(self, op: Op, after: Block | None) -> Block | None:
        if op.code is ops.JUMP:
            return self.labels[op.attr]
        return after if op.code is ops.YIELD else None

    def if_(self, op: Op) -> None:
        """An arm that only jumps or yields is just an edge. An attribute marks the second cold."""
        join = self.receiver(op.results)
        exits, arms = [], []
        for region, cold in zip(op.regions, (False, op.attr is not None), strict=True):
            target = self.destination(region.ops[0], join)
            if target:
                exits.append((target, self.arguments(region.ops[0].operands)))
            else:
                exits.append((Block(), []))
                arms.append((region, exits[-1][0], cold))
        self.selector.branch(op.operands[0])
        self.leave(*exits)
        outer = self.cold
        for region, block, cold in arms:
            self.cold = outer or cold
            self.start(block)
            self.region(region, join)
        self.cold = outer
        self.resume(join)

    def block_(self, op: Op) -> None:
        join = self.labels[op] = self.receiver(op.results)
        self.region(op.regions[0], join)
        self.resume(join)

    def loop_(self, op: Op) -> None:
        join = self.receiver(op.results)
        header = self.labels[op] = self.receiver(op.regions[0].params)
        self.jump(header, self.arguments(op.operands))
        with self.inside(op, header):
            self.region(op.regions[0], join)
        self.resume(join)

    def for_(self, op: Op) -> None:
        """The test is at the bottom. It counts down to zero unless the body reads the index."""
        selector, (count, *initial) = self.selector, op.operands
        index, join = op.regions[0].params[0], self.receiver(op.results)
        if (known_int(count) or 0) <= 0:
            skipped, preheader = self.arguments(initial), Block()
            selector.branch(self.compute(ops.SLT, BOOL, i64(0), count))
            self.leave((preheader, []), (join, skipped))
            self.start(preheader)
        counts_up = index in self.used
        header = self.receiver(op.regions[0].params)
        self.jump(header, self.arguments([i64(0) if counts_up else count, *initial]))
        with self.inside(op, header):
            yielded = self.region(op.regions[0], None)
            if self.block is not None:
                carried = self.arguments(yielded)
                counter = self.step(index, count if counts_up else None)
                self.leave((header, [counter, *carried]), (join, carried))
        self.resume(join)

    def step(self, counter: Value, limit: Value | None) -> Reg:
        """Counts up to `limit` or down to zero, and branches while there is more to do."""
        if limit is None:
            return self.selector.count_down(self.selector.reg(counter))
        following = self.compute(ops.ADD, I64, counter, i64(1))
        self.selector.branch(self.compute(ops.NE, BOOL, following, limit))
        return self.selector.reg(following)

    @contextmanager
    def inside(self, op: Op, header: Block) -> Iterator[None]:
        outer, nearby = self.loop, self.selector.nearby
        if outer:
            outer.innermost = False
        self.loop, self.selector.nearby = MachineLoop(op, outer), set()
        self.routine.loops.append(self.loop)
        self.start(header)
        yield
        self.loop, self.selector.nearby = outer, nearby

    def buffer(self, op: Op) -> None:
        size = known_int(op.operands[0])
        assert size is not None
        self.selector.frame[op.result] = self.reserve(size)

    def reserve(self, size: int) -> tuple[Slot, int]:
        """Buffers stack up, and each region gives its own back."""
        buffers, start = self.routine.buffers, self.buffer_bytes
        self.buffer_bytes += max(size, 1) + -max(size, 1) % BUFFER_ALIGNMENT
        buffers.size = max(buffers.size, self.buffer_bytes)
        return buffers, start

    def pin(self, op: Op) -> None:
        selector = self.selector
        reg, selector.op = selector.carried(op.operands[0]), op
        form = copy(self.target.copy_form(reg.bank, reg.size))
        form.effect = ORDERED
        selector.regs[op.result] = selector.emit(form, reg)

    def seats(self, values: Sequence[Value], passing: Passing | None) -> list[Seat]:
        types = [value.type for value in values]
        banks = [self.selector.fresh(type).bank for type in types]
        return argument_seats(self.target.convention, types, banks, passing)

    def receive(self, params: Sequence[Value], passing: Passing | None) -> None:
        for param, seat in zip(params, self.seats(params, passing), strict=True):
            reg = self.selector.fresh(param.type)
            if seat.place != NOWHERE:
                self.routine.arrivals[reg] = seat.place
                self.selector.regs[param] = reg
                continue
            slot = Slot(seat.size, seat.offset, incoming=True)
            self.routine.reads_stack_arguments = True
            if seat.role & Role.REST:
                self.selector.frame[param] = slot, 0
            else:
                load = Inst(self.target.load_form(reg.bank, seat.size), address=Address(slot))
                self.selector.regs[param] = Reg(reg.bank, reg.size, load)

    def extended(self, value: Value, unsigned: bool = False) -> Reg:
        """C compilers count on a `bool` filling 32 bits, and Apple's on any narrow integer."""
        if value.type in (BOOL, I8, I16):
            value = self.compute(
                ops.ZEXT if unsigned or value.type is BOOL else ops.SEXT, I32, value
            )
        return self.selector.reg(value)

    def call(self, op: Op) -> None:
        selector, convention = self.selector, self.target.convention
        callee, *arguments = op.operands
        passed = self.send(arguments, op.attr)
        inst = selector.call(callee, [*passed.values()])
        places = [*passed] + [convention.callee] * (len(inst.uses) - len(passed))
        inst.op, inst.fixed = op, Fixed(places, clobbers=_EVERY_PLACE & ~convention.preserved)
        inst.fixed.vector_bytes = convention.preserved_vector_bytes
        selector.insts.append(inst)
        self.collect(inst, inst.fixed, op.results)
        self.routine.calls = True
        self.routine.outgoing.size = max(self.routine.outgoing.size, convention.shadow_space)
        self.routine.shares_slots &= not (op.attr and op.attr.returns_twice)
        assert self.block is not None
        for loop in self.block.loops():
            loop.calls |= not self.cold

    def send(self, arguments: Sequence[Value], passing: Passing | None) -> dict[int, Reg]:
        """Stores the arguments that go on the stack, and gives the others by their places."""
        selector, routine, passed = self.selector, self.routine, {}
        if passing and self.target.convention.shadow_space:
            # There a variadic function finds even its floats in the integer registers.
            pairs = zip(arguments, passing.roles, strict=True)
            arguments = [
                self.compute(ops.BITCAST, I64, x) if x.type is F64 and role & Role.VARIADIC else x
                for x, role in pairs
            ]
        seats = self.seats(arguments, passing)
        for argument, (place, offset, size, role, alignment) in zip(arguments, seats, strict=True):
            reg = self.extended(argument, bool(role & Role.UNSIGNED))
            if place == NOWHERE:
                selector.op = None
                store = self.target.store_form(reg.bank, size)
                selector.perform(store, reg, address=Address(routine.outgoing, offset))
                routine.outgoing.size = max(routine.outgoing.size, offset + size)
                routine.frame_alignment = max(routine.frame_alignment, alignment)
            else:
                passed[place], reg.wish = reg, 1 << place
        counter = self.target.convention.vector_count
        if counter != NOWHERE and any(seat.role & Role.VARIADIC for seat in seats):
            passed[counter] = selector.reg(i64(sum(r.bank == VECTOR for r in passed.values())))
        return passed

    def collect(self, call: Inst, fixed: Fixed, results: Sequence[Value]) -> None:
        """An instruction has one result, so the others reach theirs through the frame."""
        selector, stores = self.selector, []
        regs = [selector.fresh(result.type) for result in results]
        places = result_places(self.target.convention, [reg.bank for reg in regs])
        selector.op = None
        for result, reg, place in zip(results, regs, places, strict=True):
            if call.result is None:
                call.result, fixed.result = reg, place
            else:
                home = self.reserve(reg.size)
                store = self.target.store_form(reg.bank, reg.size)
                stores.append(Inst(store, None, [reg], Address(*home)))
                stores[-1].places = [place]
                load = copy(self.target.load_form(reg.bank, reg.size))
                load.effect = ORDERED
                reg = selector.emit(load, address=Address(*home))
            selector.regs[result] = reg
        call.sequel = stores


_LOWERINGS = {
    ops.IF: _Flattener.if_,
    ops.BLOCK: _Flattener.block_,
    ops.LOOP: _Flattener.loop_,
    ops.FOR: _Flattener.for_,
    ops.BUFFER: _Flattener.buffer,
    ops.PIN: _Flattener.pin,
    ops.CALL: _Flattener.call,
}
