"""Functions with a variable number of arguments.

The compiler that wrote the file has expanded `va_arg` for its platform, so a `va_list` must have
that platform's layout. A function that C calls takes every argument register as a parameter, and
saves them. One that only fmatic's code calls is handed its extra arguments in memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fmatic.frontends.llvm.abi import Slot
from fmatic.frontends.llvm.convention import Parameter
from fmatic.frontends.llvm.routines.accesses import copy
from fmatic.frontends.llvm.types import Type
from fmatic.frontends.llvm.values import Emitter, Operand
from fmatic.frontends.objects import Platform
from fmatic.ir.core import Role, Value, constant, i64
from fmatic.ir.errors import CompileError
from fmatic.ir.types import F64, I32, I64, PTR, vector

_WORD = 8
_WINDOWS_REGISTERS = 4
_WHOLE_REGISTER = vector(F64, 2)


class _Registers(NamedTuple):
    integers: int
    vectors: int
    list_size: int  # of a `va_list`


_REGISTERS = {
    ("x86-64", "linux"): _Registers(6, 8, 24),
    ("x86-64", "macos"): _Registers(6, 8, 24),
    ("aarch64", "linux"): _Registers(8, 8, 32),
}
_ON_THE_STACK = _Registers(0, 0, _WORD)  # and a `va_list` is a pointer


def _registers(platform: Platform) -> _Registers:
    return _REGISTERS.get(platform[:2], _ON_THE_STACK)


def extra_slots(named: Sequence[Slot], platform: Platform) -> list[Slot]:
    """The parameters that follow the named ones: the registers that are left, then the stack."""
    if platform.system == "windows":  # where even floats come in the integer registers
        return [*[(I64, Role.PLAIN)] * (_WINDOWS_REGISTERS - len(named)), (PTR, Role.REST)]
    apart = Role.MEMORY | Role.RESULT * (platform.architecture == "aarch64")
    used = [type.is_float or type.lanes > 1 for type, role in named if not role & apart]
    integers, vectors, _ = _registers(platform)
    return [
        *[(I64, Role.PLAIN)] * (integers - used.count(False)),
        *[(_WHOLE_REGISTER, Role.PLAIN)] * (vectors - used.count(True)),
        (PTR, Role.REST),
    ]


class Extras:
    """The arguments for `...`, from the parameters that hold them."""

    def __init__(self, e: Emitter, platform: Platform, params: Sequence[Value]) -> None:
        self.platform, self.registers = platform, _registers(platform)
        *saved, self.stack = params
        self.middle = _WORD * self.registers.integers  # of the area; the vectors come after
        self.end = self.middle + _WHOLE_REGISTER.size * self.registers.vectors
        self.area = e.buffer(max(self.end, 1))
        self.integers, self.vectors = self.middle, self.end  # where the first of each lies
        for value in reversed(saved):
            if platform.system == "windows":  # into the shadow space, just below the others
                self.stack = e.offset(self.stack, -_WORD)
                e.store(self.stack, value)
                continue
            if value.type is I64:
                self.integers -= _WORD
            else:
                self.vectors -= value.type.size
            e.store(self.area, value, self.integers if value.type is I64 else self.vectors)

    def start(self, e: Emitter, place: Value) -> None:
        fields: list[Value] = [self.stack]
        if self.platform.architecture == "x86-64" and self.end:
            fields = [
                *(constant(I32, n) for n in (self.integers, self.vectors)),
                *fields,
                self.area,
            ]
        elif self.end:
            fields += [e.offset(self.area, self.middle), e.offset(self.area, self.end)]
            fields += [
                constant(I32, self.integers - self.middle),
                constant(I32, self.vectors - self.end),
            ]
        offset = 0
        for value in fields:
            e.store(place, value, offset)
            offset += value.type.size


def copy_list(e: Emitter, platform: Platform, target: Value, source: Value) -> None:
    copy(e, target, source, i64(_registers(platform).list_size))


def next_argument(e: Emitter, platform: Platform, place: Value, type: Type) -> list[Value]:
    """The instruction `va_arg`, which compilers write only where a `va_list` is a pointer."""
    if _registers(platform) is not _ON_THE_STACK:
        raise CompileError("the instruction `va_arg` is not supported for this platform")
    pointer = e.load(PTR, place)
    if type.alignment > _WORD:
        pointer = e.aligned(pointer, type.alignment)
    e.store(place, e.offset(pointer, type.size + -type.size % _WORD))
    return e.read(type, pointer)


def packed(e: Emitter, parameters: Sequence[Parameter], arguments: Sequence[Operand]) -> Value:
    """The extra arguments of a call, as they would lie on the stack."""
    starts, end = [], 0
    for parameter in parameters:
        type = parameter.attributes.get("byval") or parameter.type
        starts.append(end + -end % max(type.alignment, _WORD))
        end = starts[-1] + type.size
    area = e.buffer(end + _WORD)
    for parameter, argument, start in zip(parameters, arguments, starts, strict=True):
        if record := parameter.attributes.get("byval"):
            copy(e, e.offset(area, start), argument.value, i64(record.size))
        else:
            e.write(e.offset(area, start), argument)
    return area
