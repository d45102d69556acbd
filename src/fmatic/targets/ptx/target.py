"""The GPUs as targets. A `Cpu` here is one multiprocessor, and an instruction is a warp's."""

from __future__ import annotations

from fmatic.ir.core import Op
from fmatic.ir.records import entity
from fmatic.ir.types import Type
from fmatic.machine.cpu import Cpu, Kind, Level, Timing
from fmatic.machine.gpu import MOST_REGISTERS, WIDEST
from fmatic.machine.target import Target
from fmatic.targets.ptx.instructions import kind_of, supports

# The cycles for which a warp's float32 FMA holds a quarter of the multiprocessor, then the nearest
# cache and the second, in bytes, then the bytes that memory gives a multiprocessor in a cycle.
_MODELS = {
    "sm_80": (2.0, 192 << 10, 40 << 20, 10.0),
    "sm_90": (1.0, 256 << 10, 50 << 20, 13.0),
}
_ARITHMETIC, _INTEGER, _SPECIAL, _MEMORY = "abcd", "efgh", "ijkl", "m"


@entity
class Ptx(Target):
    architecture = "ptx"

    def supports(self, op: Op) -> bool:
        return supports(op)

    def kinds(self, op: Op) -> tuple[Kind, ...]:
        return (kind_of(op),) * max(value.type.lanes for value in op.operands + op.results)

    def shuffle_kinds(self, type: Type, picks: tuple[int, ...]) -> tuple[Kind, ...]:
        return ()  # each lane is a register of its own


def ptx_target(name: str) -> Ptx:
    cycles, first, second, bandwidth = _MODELS[name]
    memory = Timing(_MEMORY, 30)
    # An addition takes the place of an FMA, so repeating a product in each of its sums is free.
    timings = dict.fromkeys(Kind, Timing(_INTEGER, 4, 2)) | {
        **dict.fromkeys((Kind.FMA, Kind.FADD), Timing(_ARITHMETIC, 4, cycles)),
        **dict.fromkeys((Kind.DIVIDE, Kind.SQRT, Kind.INTEGER_DIVIDE), Timing(_SPECIAL, 60, 16, 8)),
        **dict.fromkeys((Kind.LOAD, Kind.STORE, Kind.INTEGER_LOAD, Kind.INTEGER_STORE), memory),
        Kind.CONVERT: Timing(_SPECIAL, 12, 8),
    }
    levels = Level("L1", first, 128), Level("L2", second, 40), Level("memory", 1 << 62, bandwidth)
    sized = {(kind, WIDEST): timing for kind, timing in timings.items()}
    cpu = Cpu(name, frozenset({name}), 4, sized, levels, window=64)
    return Ptx(
        name, cpu, (WIDEST,), MOST_REGISTERS, MOST_REGISTERS, has_masks=False, folds_loads=False
    )
