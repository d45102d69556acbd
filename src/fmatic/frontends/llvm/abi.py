"""C's calling convention, for the calls that cross into or out of other compilers' code.

The compiler that wrote the file has already cut structs into what the platform puts in registers.
What is left is to give each scalar and vector its `Role`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from fmatic.frontends.llvm.convention import Header, Parameter, carrier, incoming, outgoing
from fmatic.frontends.llvm.routines.accesses import copy
from fmatic.frontends.llvm.types import MOST_LEAVES, WORD, Array, Simple, Type, Wide
from fmatic.frontends.llvm.types import vector as vector_type
from fmatic.frontends.llvm.values import Emitter, Operand
from fmatic.frontends.objects import Platform
from fmatic.ir import ops, types
from fmatic.ir.core import ALIGNING_ROLES, Passing, Role, Value, i64
from fmatic.ir.errors import CompileError
from fmatic.ir.types import I64, PTR, vector

_WORD = 8
_WINDOWS = "x86-64", "windows"
_TWO_WORDS = vector_type(WORD, 2)
_PLAIN_CONVENTIONS = frozenset(("ccc", "fastcc", "coldcc", "aarch64_vector_pcs"))

Slot = tuple[types.Type, Role]


class Layout:
    """The arguments and results that stand for a header's."""

    def __init__(self, header: Header, platform: Platform) -> None:
        self.header, self.platform = header, platform
        for word in header.result.attributes.keys() - _PLAIN_CONVENTIONS:
            if word.endswith("cc"):
                raise CompileError(f"the calling convention `{word}` is not supported")
        self.results = self._all_cut(header.result.type)
        self.spills = not self._fit(self.results)  # then a hidden pointer leads to the result
        self.parameters = [list(self._slots(parameter)) for parameter in header.parameters]
        hidden = [(PTR, Role.RESULT)] * self.spills
        self.slots = hidden + [slot for slots in self.parameters for slot in slots]
        roles = [role for _, role in self.slots]
        # A function hands the pointer to its result back.
        self.pointer = roles.index(Role.RESULT) if Role.RESULT in roles else None
        if self.pointer is not None:
            self.results = [PTR]

    def _cut(self, leaf: Simple) -> list[types.Type]:
        """A vector fills whole registers."""
        held = carrier(leaf)
        lanes = min(
            1 << (held.lanes - 1).bit_length(), self.platform.vector_size // held.element.size
        )
        return [vector(held.element, lanes)] * -(-held.lanes // lanes)

    def _all_cut(self, type: Type) -> list[types.Type]:
        return [piece for _, leaf in type.leaves for piece in self._cut(leaf)]

    def _fit(self, results: Sequence[types.Type]) -> bool:
        whole = sum(type.lanes == 1 and not type.is_float for type in results)
        if self.platform.architecture == "aarch64":
            return max(whole, len(results) - whole) <= 8
        scalars = sum(type.lanes == 1 for type in results) - whole
        return whole <= 3 and scalars <= 2 and len(results) - whole <= 4

    def _slots(self, parameter: Parameter) -> Iterator[Slot]:
        attributes, type = parameter.attributes, parameter.type
        if record := attributes.get("byval"):
            if record.size > MOST_LEAVES * _WORD:
                raise CompileError(f"a struct of over {MOST_LEAVES * _WORD:,} bytes goes by value")
            if record.alignment > (most := max(ALIGNING_ROLES)):
                raise CompileError(f"a struct that is aligned to over {most} bytes goes by value")
            first = ALIGNING_ROLES.get(record.alignment, Role.PLAIN)
            for at in range(0, record.size, _WORD):
                yield I64, Role.MEMORY if at else Role.MEMORY | first
            return
        role = Role(
            Role.UNSIGNED * ("zeroext" in attributes) | Role.RESULT * ("sret" in attributes)
        )
        is_array = isinstance(type, Array) and self.platform.architecture == "aarch64"
        is_whole = is_array or isinstance(type, Wide)
        is_aligned = isinstance(type, Wide) or "alignstack(16)" in attributes
        for at, piece in enumerate(self._all_cut(type)):
            if is_whole:
                role = Role.JOINED if at else Role(Role.ALIGNED * is_aligned)
            yield PTR if self._goes_by_pointer(piece) else piece, role

    def _goes_by_pointer(self, piece: types.Type) -> bool:
        """To a copy that the caller makes."""
        return piece.lanes > 1 and self.platform[:2] == _WINDOWS

    def _pieces(self, e: Emitter, operand: Operand) -> list[Value]:
        pieces = []
        for (_, leaf), value in zip(operand.type.leaves, operand.values, strict=True):
            value, cut = outgoing(e, leaf, value), self._cut(leaf)
            lanes, width = value.type.lanes, cut[0].lanes
            for start in range(0, lanes, width):
                picks = [lane if lane < lanes else -1 for lane in range(start, start + width)]
                pieces.append(value if width == lanes else e.shuffle(value, value, picks))
        return pieces

    def _joined(self, e: Emitter, type: Type, supply: Iterator[Value]) -> list[Value]:
        values = []
        for _, leaf in type.leaves:
            pieces = list(islice(supply, len(self._cut(leaf))))
            while len(pieces) > 1:
                pairs = zip(pieces[::2], [*pieces[1::2], pieces[-1]], strict=False)
                pieces = [e.shuffle(a, b, range(2 * a.type.lanes)) for a, b in pairs]
            (value,) = pieces
            if value.type.lanes != leaf.held.lanes:
                value = e.shuffle(value, value, range(leaf.held.lanes))
            values.append(incoming(e, leaf, value))
        return values

    def receive(self, e: Emitter, params: Sequence[Value]) -> Iterator[list[Value]]:
        """The value of each parameter."""
        supply = iter(params[self.spills :])
        for parameter, slots in zip(self.header.parameters, self.parameters, strict=True):
            if parameter.attributes.get("byval"):
                record = e.buffer(max(_WORD * len(slots), 1))
                for at, word in enumerate(islice(supply, len(slots))):
                    e.store(record, word, _WORD * at)
                yield [record]
            else:
                pieces = (
                    e.load(piece, next(supply)) if self._goes_by_pointer(piece) else next(supply)
                    for piece in self._all_cut(parameter.type)
                )
                yield self._joined(e, parameter.type, pieces)

    def return_(self, e: Emitter, params: Sequence[Value], result: Operand) -> None:
        if self.pointer is None:
            e.return_(*self._pieces(e, result))
            return
        e.write(params[self.pointer], result)
        e.return_(params[self.pointer])

    def _sent(self, e: Emitter, parameter: Parameter, argument: Operand) -> list[Value]:
        record = parameter.attributes.get("byval")
        if record is None:
            pieces = self._pieces(e, argument)
            return [_copied(e, x) if self._goes_by_pointer(x.type) else x for x in pieces]
        source = argument.value
        if record.size % _WORD:  # the last word would reach past the struct
            source = e.buffer(record.size + _WORD)
            copy(e, source, argument.value, i64(record.size))
        return [e.load(I64, source, at) for at in range(0, record.size, _WORD)]

    def call(
        self, e: Emitter, callee: Value, arguments: Sequence[Operand], returns_twice: bool
    ) -> list[Value]:
        header, result = self.header, self.header.result.type
        passed = [e.buffer(result.size)] if self.spills else []
        roles = [Role.RESULT] * self.spills
        for at, (parameter, slots) in enumerate(
            zip(header.parameters, self.parameters, strict=True)
        ):
            sent = self._sent(e, parameter, arguments[at])
            is_extra = header.named is not None and at >= header.named
            passed += sent
            roles += [role | Role.VARIADIC * is_extra for _, role in slots]
        if header.named == len(arguments):  # the back end must still see that it is variadic
            passed.append(i64(0))
            roles.append(Role.VARIADIC)
        passing = Passing(tuple(roles), returns_twice)
        results = e.op(ops.CALL, (callee, *passed), self.results, passing).results
        return e.read(result, passed[0]) if self.spills else self._joined(e, result, iter(results))


def _copied(e: Emitter, value: Value) -> Value:
    place = e.buffer(value.type.size)
    e.store(place, value)
    return place


def call_routine(
    e: Emitter, callee: Value, arguments: Sequence[Operand], result: Type
) -> list[Value]:
    """One of the compilers' own library. On Windows those take 128-bit integers as vectors."""
    if e.platform[:2] == _WINDOWS:
        arguments = [
            Operand(_TWO_WORDS, e.recast(x, _TWO_WORDS)) if isinstance(x.type, Wide) else x
            for x in arguments
        ]
        if isinstance(result, Wide):
            words = call_routine(e, callee, arguments, _TWO_WORDS)
            return e.recast(Operand(_TWO_WORDS, words), result)
    header = Header("", [Parameter(x.type, {}) for x in arguments], Parameter(result, {}))
    return Layout(header, e.platform).call(e, callee, arguments, False)


def is_plain(header: Header) -> bool:
    """Whether C passes all of it as fmatic does for any other source."""
    parts = [header.result, *header.parameters]
    return (
        header.named is None
        and all(
            (isinstance(p.type, Simple) and p.type.item is None) or not p.type.leaves for p in parts
        )
        and not any(word in p.attributes for p in parts for word in ("byval", "sret"))
    )
