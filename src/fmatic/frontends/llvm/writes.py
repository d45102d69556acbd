"""Which pointer parameters a function may write through. Unoptimised IR does not say."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator

from fmatic.ir import ops
from fmatic.ir.core import Function, Module, Op, Symbol, Value
from fmatic.ir.types import PTR

_READ_ONLY = {"memcpy": (1,), "memmove": (1,), "memcmp": (0, 1), "bcmp": (0, 1), "strlen": (0,)}
_READERS = (ops.LOAD, ops.MASKED_LOAD, ops.PREFETCH)


def written_pointers(module: Module, *, or_compared: bool = False) -> Container[Value]:
    """Those that are written through, or that go where this does not follow them."""
    flow = _Flow(module, _READERS if or_compared else (*_READERS, ops.EQ, ops.NE))
    for function in module.functions.values():
        flow.function(function)
    pending, written = flow.sinks, set()
    while pending:
        value = pending.pop()
        if value not in written:
            written.add(value)
            pending += flow.sources[value]
    return written


class _Flow:
    def __init__(self, module: Module, readers: Container[ops.Opcode]) -> None:
        self.module = module
        self.readers = readers
        self.sources: dict[Value, list[Value]] = defaultdict(list)
        self.sinks: list[Value] = []

    def function(self, function: Function) -> None:
        body = list(function.body.walk())
        # A local variable is a buffer that is only ever loaded and stored whole.
        variables = {op.result: Value(PTR) for op in body if op.code is ops.BUFFER}
        for op in body:
            is_whole = op.code in (ops.LOAD, ops.STORE) and not op.attr.offset
            is_whole = is_whole and (op.results or op.operands)[-1].type is PTR
            for value in op.operands[is_whole:]:
                variables.pop(value, None)
        for op in body:
            self._operation(op, variables.get)

    def _operation(self, op: Op, content: Callable[[Value], Value | None]) -> None:
        code, operands = op.code, op.operands
        if code is ops.LOAD and (held := content(operands[0])):
            self._link([op.result], [held])
        elif code is ops.STORE and (held := content(operands[0])):
            self._link([held], operands[1:])
        elif code in (ops.OFFSET, ops.SELECT):
            self.sources[op.result] += operands
        elif code is ops.LOOP:
            self._link(op.regions[0].params, operands)
        elif code is ops.JUMP:
            target = op.attr
            self._link(target.regions[0].params or target.results, operands)
        elif code is ops.CALL:
            self.sinks += self._call(op)
        elif code not in self.readers:
            self.sinks += [value for value in operands if value.type is PTR]

    def _call(self, op: Op) -> Iterator[Value]:
        callee, *arguments = op.operands
        name = callee.name if isinstance(callee, Symbol) else ""
        if name in self.module.functions and not op.attr:
            self._link(self.module.functions[name].params, arguments)
        else:
            read = _READ_ONLY.get(name, ())
            yield from (value for at, value in enumerate(arguments) if at not in read)

    def _link(self, receivers: Iterable[Value], values: Iterable[Value]) -> None:
        for receiver, value in zip(receivers, values, strict=True):
            self.sources[receiver].append(value)
