"""What the planner and the IR passes may ask of a target."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

from fmatic.ir.core import Op
from fmatic.ir.records import entity
from fmatic.ir.types import Type
from fmatic.machine.cpu import Cpu, Kind


@entity
class Target(ABC):
    architecture: ClassVar[str]

    name: str
    cpu: Cpu
    vector_sizes: tuple[int, ...]  # of its registers in bytes, ascending
    vector_registers: int  # that the allocator may use
    integer_registers: int
    has_masks: bool  # masked loads and stores, with masks known only at run time
    folds_loads: bool  # arithmetic can take an operand from memory
    multiplies_by_lane: bool = False  # a factor can be any one lane of a register, broadcast
    pairs_accesses: bool = False  # one instruction can load or store two neighbouring vectors
    most_interleaved: int = 1  # vectors whose lanes an access can take in turn

    @abstractmethod
    def supports(self, op: Op) -> bool:
        """Whether selection takes `op` as it is. Legalisation rewrites what it does not."""

    @abstractmethod
    def kinds(self, op: Op) -> tuple[Kind, ...]:
        """The instructions of a supported operation. Only its types and constants are read."""

    @abstractmethod
    def shuffle_kinds(self, type: Type, picks: tuple[int, ...]) -> tuple[Kind, ...]:
        """The instructions of a shuffle whose operands have `type`."""
