"""One way to call every compiled function: through an array of 8-byte slots.

Slot 0 is the status, and the next two are for the numbers of a failed check. Each argument and
result follows, an array as its data pointer and a scalar as it lies in memory, and then each named
size. A thunk unpacks them into the C call.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import accumulate

from fmatic.ir.builder import Builder
from fmatic.ir.core import Function, Region, Symbol, Value
from fmatic.ir.signature import Element, Signature
from fmatic.ir.types import I64, PTR

THUNK = "fmatic.thunk"
STATUS = 0
OUTCOME = range(STATUS, STATUS + 3)  # the status and those numbers


class Frame:
    """The slots of one signature."""

    def __init__(self, signature: Signature) -> None:
        results = (replace(result, written=True) for result in signature.results)
        self.values = (*signature.arguments, *results)
        widths = (2 if value.type is Element.c128 else 1 for value in self.values)
        *self.slots, first_name = accumulate(widths, initial=OUTCOME.stop)
        self.names = {name: slot for slot, name in enumerate(signature.names, first_name)}
        self.size = first_name + len(self.names)


def thunk(signature: Signature, function: Function) -> Function:
    """`void thunk(int64_t *frame)`. Like any function that can fail, it gains a status pointer."""
    frame = Frame(signature)
    body = Region([PTR])
    (base,) = body.params
    builder = Builder(body)
    operands: list[Value] = []
    for index, (value, slot) in enumerate(zip(frame.values, frame.slots, strict=True)):
        if not isinstance(value.type, Element):
            operands.append(builder.load(PTR, base, 8 * slot))
        elif index < len(signature.arguments):
            part = value.type.part
            offsets = range(8 * slot, 8 * slot + value.type.size, part.size)
            operands += [builder.load(part, base, offset) for offset in offsets]
        elif not function.results:
            operands.append(builder.offset(base, 8 * slot))
    operands += [builder.load(I64, base, 8 * slot) for slot in frame.names.values()]
    for result in builder.call(Symbol(function.name), operands, function.results):
        builder.store(base, result, 8 * frame.slots[-1])
    builder.return_()
    return Function(THUNK, body)
