"""How values pass into and out of a function that only Python and fmatic's own code call.

Scalars and pointers pass as C passes them. An aggregate passes as its leaves, and a vector as an
array. Results other than a lone scalar pass through pointers, like those of any other source.
What stands for `...` is a pointer to the extra arguments.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from fmatic.frontends.llvm.listing import Listing
from fmatic.frontends.llvm.syntax import Words, plain_name, starts_type
from fmatic.frontends.llvm.types import POINTER, Simple, Type
from fmatic.frontends.llvm.values import Emitter, Operand
from fmatic.ir import ops, types
from fmatic.ir.core import Value
from fmatic.ir.signature import Argument, ArrayType, Element, Signature
from fmatic.ir.types import BOOL, I8, I64, PTR, vector

_ANY_ARRAY = ArrayType(Element.u8, ())


@dataclass(frozen=True, slots=True)
class Parameter:
    type: Type
    attributes: dict[str, Type | None]
    word: str = "%result"


@dataclass(frozen=True, slots=True)
class Header:
    name: str
    parameters: Sequence[Parameter]
    result: Parameter
    named: int | None = None  # of a variadic one: the parameters before `...`

    def takes(self, call: Header) -> bool:
        """Whether a call has the types that this definition has."""
        mine, theirs = ([h.result, *h.parameters[: h.named]] for h in (self, call))
        same = [p.type.text for p in mine] == [p.type.text for p in theirs]
        return same and self.named in (None, call.named) and len(call.parameters) >= len(mine) - 1

    def signature(self) -> Signature:
        """Every pointer counts as written."""
        taken: set[str] = set()
        arguments = [a for parameter in self.parameters for a in _arguments(parameter, taken)]
        if self.named is not None:
            arguments += _arguments(Parameter(POINTER, {}, "%extra"), taken)
        results = _arguments(self.result, taken, is_result=True)
        return Signature(self.name, tuple(arguments), tuple(results))


def read_header(listing: Listing, name: str) -> Header:
    words = Words(listing.functions[name].header, listing.types)
    attributes = words.attributes(starts_type)
    result = Parameter(words.type(), attributes)
    words.take()
    words.expect("(")
    parameters: list[Parameter] = []
    for _ in words.items(")"):
        if words.peek() == "...":
            return Header(name, parameters, result, len(parameters))
        type = words.type()
        attributes = words.attributes(lambda word: word[0] == "%")
        parameters.append(Parameter(type, attributes, words.take()))
    return Header(name, parameters, result)


def _arguments(parameter: Parameter, taken: set[str], *, is_result: bool = False) -> list[Argument]:
    stem = re.sub(r"\W|^(?=\d)", lambda m: "_" if m[0] else "x", plain_name(parameter.word))
    leaves, found = parameter.type.leaves, []
    for index, (_, leaf) in enumerate(leaves):
        name = stem if len(leaves) == 1 else f"{stem}_{index}"
        while name in taken:
            name += "_"
        taken.add(name)
        element = _element(leaf, unsigned="zeroext" in parameter.attributes)
        if leaf.held.lanes > 1:
            found.append(Argument(name, ArrayType(element, (leaf.held.lanes,))))
        elif leaf.held is PTR and not is_result:
            found.append(Argument(name, _ANY_ARRAY, written=True, bare=True))
        else:
            found.append(Argument(name, element, weak=is_result))
    return found


def _element(leaf: Simple, *, unsigned: bool) -> Element:
    held = leaf.held.element
    if held is PTR:
        return Element.u64
    return Element[f"u{held.bits}" if unsigned and held.is_int else held.name]


def carrier(leaf: Simple) -> types.Type:
    """The type in which a leaf crosses a call."""
    return vector(I8, leaf.held.lanes) if leaf.held.element is BOOL else leaf.held


def outgoing(e: Emitter, leaf: Simple, value: Value) -> Value:
    return e.unsigned(Operand(leaf, [value])) if leaf.held.element is BOOL else value


def incoming(e: Emitter, leaf: Simple, value: Value) -> Value:
    if leaf.held is PTR:
        return e.convert(ops.BITCAST, value, PTR)
    return value if leaf.held.is_float else e.truncated(value, leaf)


def is_returned(type: Type) -> bool:
    return len(type.leaves) == 1 and type.leaves[0][1].held.lanes == 1


def call(e: Emitter, callee: Value, arguments: Sequence[Operand], result: Type) -> list[Value]:
    passed = []
    for argument in arguments:
        for (_, leaf), value in zip(argument.type.leaves, argument.values, strict=True):
            passed.append(outgoing(e, leaf, value))
            if leaf.held.lanes > 1:
                e.store(place := e.buffer(passed[-1].type.size), passed[-1])
                passed[-1] = place
    leaves = [leaf for _, leaf in result.leaves]
    held = [carrier(leaf) for leaf in leaves]
    if is_returned(result):
        values = list(e.call(callee, passed, [I64 if held[0] is PTR else held[0]]))
    else:
        places = [e.buffer(type.size) for type in held]
        e.call(callee, passed + places)
        values = [e.load(type, place) for type, place in zip(held, places, strict=True)]
    return [incoming(e, leaf, value) for leaf, value in zip(leaves, values, strict=True)]
