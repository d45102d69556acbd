"""Decodes a function's body, and notes what translation must know when a block opens."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass, field
from itertools import accumulate

from fmatic.frontends.wasm.instructions import Instruction, read_instruction
from fmatic.frontends.wasm.sections import Sections
from fmatic.frontends.wasm.stream import REFERENCE, FunctionType
from fmatic.ir.errors import CompileError, Location
from fmatic.ir.types import I64, Type

DEEPEST = 128  # the passes recurse once for each level
MOST_INSTRUCTIONS = 200_000  # in a function and all that it calls
MOST_MERGES = 2_000_000  # values passed along branches and calls, which may grow as a square

# The memory's size is kept like a local, so that a loop's checks compare with one fixed value.
MEMORY_SIZE = -1

OPENERS = frozenset(("block", "loop", "if"))


class Budget:
    """Keeps the work on one exported function within the limits."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._left = {"instructions": MOST_INSTRUCTIONS, "values at branches": MOST_MERGES}
        self._limits = dict(self._left)

    def spend(self, what: str, amount: int, offset: int) -> None:
        self._left[what] -= amount
        if self._left[what] < 0:
            cause = f"the function and its callees have more than {self._limits[what]:,} {what}"
            raise CompileError(cause, Location(self._path, offset=offset))


@dataclass(eq=False, slots=True)
class Construct:
    """A `block`, `loop` or `if`, or the whole body. It replaces its instruction's immediate."""

    type: FunctionType
    assigned: set[int] = field(default_factory=set)  # locals
    is_target: bool = False
    end: int = 0  # the offset of its `end`


class Body:
    def __init__(self, sections: Sections, index: int, budget: Budget) -> None:
        self.type = sections.functions[index]
        self.instructions: list[Instruction] = []
        self.last_read: dict[int, int] = {}  # the offset of each local's last `local.get`
        self.callees: dict[int, None] = {}
        self.grows = self.uses_memory = self.uses_state = False
        self._sections = sections
        self._budget = budget
        self._stream = stream = sections.stream(sections.bodies[index])
        self.offset = stream.position
        runs = [(1, type) for type in self.type.params]
        runs += stream.list(lambda: (stream.unsigned(), stream.value_type()))
        self._run_ends = list(accumulate(count for count, _ in runs))
        self._run_types = [type for _, type in runs]
        self._refuse_references((*self._run_types, *self.type.results), self.offset)
        self._open = [Construct(self.type)]
        while self._open:
            self._note(read_instruction(stream))
        if self.uses_memory:
            self.last_read[MEMORY_SIZE] = stream.position

    def local_type(self, local: int) -> Type:
        return I64 if local == MEMORY_SIZE else self._run_types[bisect_right(self._run_ends, local)]

    def _refuse_references(self, types: tuple[Type, ...], offset: int) -> None:
        if REFERENCE in types:
            raise self._stream.error("reference types are not supported", offset)

    def _note(self, instruction: Instruction) -> None:
        name, immediate, offset = instruction
        innermost = self._open[-1]
        self._budget.spend("instructions", 1, offset)
        if name == "local.get":
            self.last_read[immediate] = offset
        elif name in ("local.set", "local.tee"):
            innermost.assigned.add(immediate)
        elif name in OPENERS:
            instruction = Instruction(name, self._enter(immediate, offset), offset)
        elif name == "end":
            self._leave(offset)
        elif name.startswith("br"):
            depths = immediate if name == "br_table" else (immediate,)
            self._budget.spend("values at branches", len(depths), offset)
            for depth in depths:
                self._open[-1 - depth].is_target = True
        elif name == "call":
            self.callees[immediate] = None
            innermost.assigned.add(MEMORY_SIZE)
        elif name.startswith("global."):
            variable = self._sections.globals[immediate]
            self._refuse_references((variable.type,), offset)
            self.uses_state |= variable.mutable
        elif ".load" in name or ".store" in name or name.startswith(("memory.", "data.")):
            self.uses_memory = self.uses_state = True
            if name == "memory.grow":
                self.grows = True
                innermost.assigned.add(MEMORY_SIZE)
        self.instructions.append(instruction)

    def _enter(self, given: FunctionType | int, offset: int) -> Construct:
        if len(self._open) > DEEPEST:
            raise self._stream.error(f"blocks nest more than {DEEPEST} deep", offset)
        type = self._sections.types[given] if isinstance(given, int) else given
        self._refuse_references(type.params + type.results, offset)
        self._open.append(Construct(type))
        return self._open[-1]

    def _leave(self, offset: int) -> None:
        closed = self._open.pop()
        closed.end = offset
        if self._open:
            self._budget.spend("values at branches", len(closed.assigned), offset)
            self._open[-1].assigned |= closed.assigned
