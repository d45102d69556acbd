"""Where a call's arguments and results lie, under a target's convention."""

from __future__ import annotations

from collections.abc import Sequence

from fmatic.ir.core import ALIGNING_ROLES, Passing, Role
from fmatic.ir.errors import CompileError
from fmatic.ir.records import NamedTuple
from fmatic.ir.types import I64, Type
from fmatic.machine.backend import Convention
from fmatic.machine.instructions import NOWHERE

_WORD = 8


class Seat(NamedTuple):
    """A register, or else `NOWHERE` and some bytes of the stack."""

    place: int
    offset: int = 0
    size: int = 0
    role: Role = Role.PLAIN
    alignment: int = 1


class _Argument(NamedTuple):
    type: Type
    bank: int
    role: Role


def argument_seats(
    convention: Convention, types: Sequence[Type], banks: Sequence[int], passing: Passing | None
) -> list[Seat]:
    roles = passing.roles if passing else [Role.PLAIN] * len(types)
    groups: list[list[_Argument]] = []
    for argument in map(_Argument, types, banks, roles):
        if argument.role & Role.JOINED and groups:
            groups[-1].append(argument)
        else:
            groups.append([argument])
    seating = _Seating(convention)
    return [seat for group in groups for seat in seating.seats(group)]


class _Seating:
    def __init__(self, convention: Convention) -> None:
        self.convention = convention
        self.left = [list(places) for places in convention.arguments]
        self.offset = convention.shadow_space

    def seats(self, group: Sequence[_Argument]) -> list[Seat]:
        """A group goes whole into registers, or whole onto the stack."""
        convention, (type, bank, role) = self.convention, group[0]
        if not (role or group[1:] or convention.shadow_space) and self.left[bank]:
            return [Seat(self.left[bank].pop(0))]
        if role & Role.RESULT and convention.result_pointer != NOWHERE:
            return [Seat(convention.result_pointer)]
        if convention.shadow_space:
            return [self._by_position(argument) for argument in group]
        stacked = Role.MEMORY | Role.REST | (Role.VARIADIC if convention.packs_stack else 0)
        if not role & stacked:
            places = self.left[bank]
            is_pair = role & Role.ALIGNED and type is I64
            if is_pair and convention.fills_in_order and not convention.packs_stack:
                del places[: len(places) % 2]
            if len(places) >= len(group):
                return [Seat(places.pop(0), role=argument.role) for argument in group]
            if convention.fills_in_order:
                places.clear()
        return self._on_stack(group)

    def _by_position(self, argument: _Argument) -> Seat:
        if not self.left[0]:
            return self._on_stack([argument])[0]
        places = [places.pop(0) for places in self.left]
        return Seat(places[argument.bank], role=argument.role)

    def _on_stack(self, group: Sequence[_Argument]) -> list[Seat]:
        type, _, role = group[0]
        is_packed = self.convention.packs_stack and not role & (Role.VARIADIC | Role.REST)
        stated = (size for size, aligning in ALIGNING_ROLES.items() if role & aligning)
        alignment = max(type.size, 1 if is_packed else _WORD, *stated)
        self.offset += -self.offset % alignment
        seats = []
        for argument in group:
            size = max(argument.type.size, 1 if is_packed or len(group) > 1 else _WORD)
            seats.append(Seat(NOWHERE, self.offset, size, argument.role, alignment))
            self.offset += size
        return seats


def result_places(convention: Convention, banks: Sequence[int]) -> list[int]:
    left = [list(places) for places in convention.results]
    if any(banks.count(bank) > len(places) for bank, places in enumerate(left)):
        raise CompileError("a function returns more values than the target has registers for")
    return [left[bank].pop(0) for bank in banks]
