"""Load folding: moves loads into the instructions that use them.

A load moves only within its block, so it is never made conditional, never enters a loop and never
leaves its check. It keeps its address and width, and crosses no write that may alias. A load with
several uses is repeated where registers are short, or where the cost model gains by it.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fmatic.codegen.deadlines import Reach
from fmatic.codegen.liveness import last_uses, pressure, use_positions
from fmatic.codegen.work import load_kind, work_of
from fmatic.ir import remarks
from fmatic.machine.backend import CpuTarget
from fmatic.machine.cost import Work, cost
from fmatic.machine.instructions import ORDERED, VECTOR, Inst
from fmatic.machine.routine import Block

_SHARES = (1.0, 0.75, 0.5, 0.25)  # of a group of like loads, that the model tries folding
_LEAST_GAIN = 0.98  # the model knows nothing finer


def fold_loads(block: Block, target: CpuTarget) -> None:
    if any(inst.form.width for inst in block.insts):
        _Folder(block, target).run()


class _Folder:
    """Instructions are known by their positions, which hold until the folded loads are dropped."""

    def __init__(self, block: Block, target: CpuTarget) -> None:
        self.block = block
        self.insts = block.insts
        self.target = target
        self.reach = Reach(block)
        self.last = last_uses(block)
        self.gone: set[Inst] = set()
        self.merged: set[Inst] = set()  # loads that were a load's users, and may yet be folded
        self.explains = remarks.wanted()
        self.users = use_positions(block)

    def run(self) -> None:
        loads = [at for at, inst in enumerate(self.insts) if inst.form.width and not self.merge(at)]
        if self.target.folding == "never":
            loads = []
        shared = []
        # Of two loads for one instruction, the earlier is further from it and frees more.
        for at in loads:
            if self.can_fold(at):
                if len(self.uses(at)) == 1 or self.target.folding == "always":
                    self.fold(at, "it saves an instruction")
                else:
                    shared.append(at)
        shared.sort(key=lambda at: len(self.uses(at)))
        if shared:
            self.speed_up(self.relieve_pressure(shared))
        self.block.insts = self.remaining()

    def remaining(self) -> list[Inst]:
        return [inst for inst in self.insts if inst not in self.gone]

    def uses(self, at: int) -> list[int]:
        return self.users.get(self.insts[at].result, [])

    def immovable(self, at: int) -> str:
        load = self.insts[at]
        if load.form.effect == ORDERED:
            return "it is volatile"
        if load.result in self.block.live_out:
            return "its value is used beyond its block"
        if not self.reach.allows(load, self.uses(at)[-1]):
            return "a write that may alias lies before its use"
        return ""

    def merge(self, at: int) -> bool:
        """Where every user is a broadcast or the like, each becomes a load in its own right."""
        load, users = self.insts[at], [self.insts[use] for use in self.uses(at)]
        for user in users:
            if user.form.merged is None or user.form.merged[1] != load.form.width:
                return False
        if self.immovable(at):
            return False
        assert load.address is not None
        for user in users:
            assert user.form.merged is not None
            user.form, user.op = user.form.merged[0], load.op
            user.address, user.uses = load.address, list(load.uses)
        self.gone.add(load)
        self.merged.update(users)
        return True

    def can_fold(self, at: int) -> bool:
        load = self.insts[at]
        reason = self.immovable(at)
        for use in self.uses(at):
            reason = reason or self.unfit(load, use)
        if reason:
            self.explain(load, f"kept in a register: {reason}")
        return not reason

    def unfit(self, load: Inst, use: int) -> str:
        user = self.insts[use]
        assert load.result is not None
        operand = user.sole_operand(load.result)
        if operand not in user.form.reads:
            return "an instruction that needs it cannot take it from memory"
        if not user.form.takes(operand, load.form):
            return "an instruction that needs it would read a different width"
        if operand in user.form.ties and not any(
            tie != operand and self.last.get(user.uses[tie]) == use for tie in user.form.ties
        ):
            return "folding it would take a register copy instead"
        return ""

    def fold(self, at: int, reason: str) -> None:
        load = self.insts[at]
        assert load.address is not None
        assert load.result is not None
        for use in self.uses(at):
            user = self.insts[use]
            operand = user.uses.index(load.result)
            user.fold(operand, load.address, spread=user.form.reads[operand] != load.form.width)
        self.gone.add(load)
        self.explain(load, f"folded into {self.insts[self.uses(at)[0]].form}: {reason}")

    def is_open(self, at: int) -> bool:
        """An instruction has one address, which another load may have taken by now."""
        return all(self.insts[use].address is None for use in self.uses(at))

    def relieve_pressure(self, loads: Sequence[int]) -> list[int]:
        """Folds loads that are live where registers run out, and gives the others."""
        registers = self.target.vector_registers
        if loop := self.block.loop:
            # What only passes through a loop is better spilled around it. So is what it reads just
            # once, which costs one aligned load.
            once = [reg for reg, uses in self.users.items() if reg and reg.bit and len(uses) == 1]
            invariant = [r for r in once if r.bank == VECTOR and r in loop.blocks[0].live_in]
            registers += self.block.passing[VECTOR] + len(invariant)
        pressures = pressure(self.remaining(), self.block, VECTOR)
        if max(pressures) <= registers:
            return list(loads)
        needs = iter(pressures)
        excess = np.array([0 if i in self.gone else next(needs) - registers for i in self.insts])
        crowded = np.cumsum(excess > 0).tolist()

        def relief(at: int) -> float:
            """The crowded instructions that it spans, for each read that folding it adds."""
            uses = self.uses(at)
            return float(crowded[uses[-1]] - crowded[at]) / (len(uses) - 1)

        for at in sorted(loads, key=relief, reverse=True):
            span, result = excess[at : self.uses(at)[-1] + 1], self.insts[at].result
            if result and result.bank == VECTOR and span.max() > 0 and self.is_open(at):
                self.fold(at, "registers are short")
                span -= 1
        return [at for at in loads if self.insts[at] not in self.gone]

    def speed_up(self, loads: Sequence[int]) -> None:
        """A fold trades an issue slot for more loads, so it gains only while issue is the bound."""
        groups: dict[tuple[int, int], list[int]] = {}
        for at in loads:
            groups.setdefault((len(self.uses(at)), self.insts[at].form.size), []).append(at)
        work = work_of(self.remaining())
        now = cost(work, self.target.cpu)
        for members in groups.values():
            group, chosen = [at for at in members if self.is_open(at)], 0
            if group and now.bottleneck == "issue":
                change, before = self.change(group[0]), work
                for count in {round(len(group) * share) for share in _SHARES}:
                    trial = Work()
                    trial.include(before)
                    trial.include(change, count)
                    after = cost(trial, self.target.cpu)
                    if after.cycles < now.cycles * _LEAST_GAIN:
                        work, now, chosen = trial, after, count
            for rank, at in enumerate(group):
                # Spread the chosen loads evenly, so that no stretch of the block is all loads.
                if rank * chosen % len(group) < chosen and self.is_open(at):
                    self.fold(at, "issue slots are short")
                else:
                    self.explain(self.insts[at], "kept in a register: repeating it gains nothing")

    def change(self, at: int) -> Work:
        load, uses = self.insts[at], len(self.uses(at))
        work = Work()
        work.add((load_kind(load.form),), load.form.size, uses - 1)
        work.folded = uses
        return work

    def explain(self, load: Inst, outcome: str) -> None:
        if self.explains:
            if load in self.merged and load not in self.gone:
                outcome = f"merged into {load.form}"
            text = f"a load of {load.form.width} bytes is {outcome}"
            remarks.record(remarks.Remark("folding", text, load.op.location if load.op else None))
