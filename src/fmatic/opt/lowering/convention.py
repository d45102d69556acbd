"""Calling-convention lowering: checks, multiple results and large buffers become what C can do.

    check(k < n)   →   if k >= n: *status = 1; return
    return x[k]        *status = 0; return x[k]

A function that needs any of this gets one exit: its body becomes a `block`, to which every return
and every failed check jumps with a status and the results. What follows frees the heap buffers.

The parameters become: those given (a vector by its address), a pointer for each result unless
there is just one scalar, and `int32_t *status` if the function can fail. A function or call with a
`Passing` keeps its parameters and results, which the back end puts in registers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fmatic.analysis.frames import HOPELESS_SIZE, beyond_the_stack
from fmatic.ir import ops
from fmatic.ir.builder import Builder, saved_type
from fmatic.ir.core import (
    Access,
    Constant,
    Function,
    Module,
    Op,
    Region,
    Site,
    Symbol,
    Value,
    constant,
)
from fmatic.ir.errors import CompileError
from fmatic.ir.ops import BUFFER_ALIGNMENT
from fmatic.ir.types import F64, I32, I64, PTR, Type

POOL = Symbol("fmatic.parallel")  # the one function from outside that takes a status

_DEEPEST_SIZE = 10  # steps of arithmetic behind a size
_NULL = constant(PTR, 0)
_EMPTY = constant(I64, 0)
_SUCCESS = constant(I32, 0)
_MALLOC, _FREE, _ABORT = Symbol("malloc"), Symbol("free"), Symbol("abort")
_FLAGGED = Site("warning", "a flag is set")  # marks the branch as rare
_CALLEE_FAILED = Site("Trap", "a callee failed")  # marks the branch as rare; the status is theirs


def lower_convention(module: Module) -> None:
    needs = {name: _Needs(function) for name, function in module.functions.items()}
    taken = sorted({_MALLOC.name, _FREE.name} & module.functions.keys())
    if taken and any(need.heap for need in needs.values()):
        raise CompileError(
            f"a function is named `{taken[0]}`, and a temporary here needs the C library's",
            advice="Give the function another name.",
        )
    can_fail = _failing({name: n for name, n in needs.items() if not module.functions[name].aborts})
    codes: dict[Site, int] = {}
    for name, function in module.functions.items():
        function.takes_status = name in can_fail
        if function.takes_status or needs[name].is_lowered:
            _Lowering(function, needs[name].heap, can_fail, codes).run()
    module.sites = tuple(codes)


class _Needs:
    def __init__(self, function: Function) -> None:
        self.checks = False
        self.callees: set[str] = set()
        in_memory = not function.passing and _needs_memory(function.params, function.results)
        buffers, owners, has_flags = [], [], False
        for op in function.body.walk():
            if op.code is ops.CHECK:
                self.checks = True
            elif op.code is ops.FLAG:
                has_flags = True
            elif op.code is ops.BUFFER:
                buffers.append(op)
            elif op.code is ops.OWNER:
                owners.append(op)
            elif op.code is ops.CALL:
                in_memory |= not op.attr and _needs_memory(
                    op.operands, [r.type for r in op.results]
                )
                if isinstance(op.operands[0], Symbol):
                    self.callees.add(op.operands[0].name)
        self.heap = beyond_the_stack(buffers, function) + owners
        self.fails = self.checks or bool(self.heap and not function.scratch)
        self.is_lowered = in_memory or has_flags or self.checks or bool(self.heap)


def _needs_memory(arguments: Sequence[Value], results: Sequence[Type]) -> bool:
    return not _is_returned(results) or any(value.type.lanes > 1 for value in arguments)


def _is_returned(results: Sequence[Type]) -> bool:
    return sum(type.lanes for type in results) <= 1


def _failing(needs: dict[str, _Needs]) -> set[str]:
    callers: dict[str, list[str]] = {}
    for name, need in needs.items():
        for callee in need.callees:
            callers.setdefault(callee, []).append(name)
    pending = [name for name, need in needs.items() if need.fails]
    pending += {POOL.name} & callers.keys()
    found = set()
    while pending:
        name = pending.pop()
        if name not in found:
            found.add(name)
            pending += callers.get(name, ())
    return found


class _Lowering:
    def __init__(
        self, function: Function, heap: list[Op], can_fail: set[str], codes: dict[Site, int]
    ) -> None:
        self.function = function
        self.can_fail = can_fail
        self.codes = codes
        self.entry = Builder(Region())
        self.status = Value(PTR)
        self.zeros = [constant(type, 0) for type in function.results]
        self.exit = Op(ops.BLOCK, (), (I32, *function.results), regions=(function.body,))
        # Each heap buffer or owner has a record in the frame: the block's address and its capacity.
        self.records = {buffer: self.entry.buffer(16) for buffer in heap}
        self.replaced: dict[Value, Value] = {}
        self.depths: dict[Value, int] = {}
        self.open: list[tuple[Builder, Op]] = []  # the regions being rebuilt, and their owners

    def run(self) -> None:
        function, b = self.function, self.entry
        params = [self.parameter(param) for param in function.params]
        function.body.params = ()
        for record in self.records.values():
            b.store(record, _NULL)
            b.store(record, _EMPTY, 8)
        self.region(function.body, self.exit)
        b.region.ops.append(self.exit)
        for record in self.records.values():
            b.call(_FREE, [b.load(PTR, record)])
        code, *results = self.exit.results
        if not (function.passing or _is_returned(function.results)):
            for result in results:
                params.append(Value(PTR))
                b.save(params[-1], result)
            function.results, results = (), []
        if function.takes_status:
            params.append(self.status)
            b.store(self.status, code)
        b.return_(*results)
        function.body = b.region
        function.body.params = tuple(params)

    def parameter(self, param: Value) -> Value:
        if param.type.lanes == 1 or self.function.passing:
            return param
        pointer = Value(PTR)
        self.replaced[param] = self.entry.restore(param.type, pointer)
        return pointer

    def region(self, region: Region, owner: Op) -> None:
        b, old, region.ops = Builder(region), region.ops, []
        depth = len(self.open)
        self.open.append((b, owner))
        self.depths.update(dict.fromkeys(region.params, depth))
        for op in old:
            b.location = op.location
            if self.replaced:
                op.operands = tuple([self.replaced.get(value, value) for value in op.operands])
            results = self.operation(b, op)
            if results is not op.results:
                self.replaced.update(zip(op.results, results, strict=True))
            if self.records:
                self.depths.update(dict.fromkeys(results, depth))
        self.open.pop()

    def operation(self, b: Builder, op: Op) -> Sequence[Value]:
        if op.code is ops.CHECK:
            shown = op.operands[1:] if self.function.shows_numbers else ()
            self.check(
                b, op.operands[0], op.attr if shown else replace(op.attr, detail=""), None, shown
            )
        elif op.code is ops.FLAG:
            with b.inside(_unless(b, op.operands[0], _FLAGGED)):
                b.op(ops.STORE, op.operands[1:], (), Access(volatile=True))
        elif op.code is ops.RETURN:
            b.jump(self.exit, _SUCCESS, *op.operands)
        elif op.code is ops.CALL and not op.attr:
            return self.call(b, op)
        elif op.code is ops.OWNER:
            return [self.records[op]]
        elif op in self.records:
            return [self.heap_buffer(b, op)]
        else:
            for region in op.regions:
                self.region(region, op)
            b.region.ops.append(op)
        return op.results

    def check(
        self,
        b: Builder,
        condition: Value,
        site: Site,
        code: Value | None = None,
        shown: Sequence[Value] = (),
    ) -> None:
        with b.inside(_unless(b, condition, site)):
            if not self.function.takes_status:
                b.call(_ABORT, [])
                b.op(ops.UNREACHABLE)
            else:
                code = code or constant(I32, self.codes.setdefault(site, len(self.codes) + 1))
                for place, number in enumerate(shown, 1):
                    b.store(self.status, number, 8 * place)
                b.jump(self.exit, code, *self.zeros)

    def call(self, b: Builder, op: Op) -> Sequence[Value]:
        callee, *arguments = op.operands
        for position, argument in enumerate(arguments):
            if argument.type.lanes > 1:
                arguments[position] = b.buffer(saved_type(argument.type).size)
                b.save(arguments[position], argument)
        types = [result.type for result in op.results]
        homes = [] if _is_returned(types) else [b.buffer(saved_type(type).size) for type in types]
        fails = isinstance(callee, Symbol) and callee.name in self.can_fail
        results = b.call(callee, arguments + homes + [self.status] * fails, () if homes else types)
        if fails:
            code = b.load(I32, self.status)
            self.check(b, b.apply(ops.EQ, code, _SUCCESS), _CALLEE_FAILED, code)
        return results or [b.restore(type, home) for home, type in zip(homes, types, strict=True)]

    def heap_buffer(self, b: Builder, op: Op) -> Value:
        """Allocates outside the loops that do not change the size, and fails only where it is."""
        size, depth = op.operands[0], len(self.open) - 1
        while depth > self.depths.get(size, 0) and self.open[depth][1].code is ops.FOR:
            depth -= 1
        outside = self.open[depth][0]
        site = Site("MemoryError", "there is no memory for a temporary array", op.location)
        block = _reserve(outside, self.records[op], _saturated(outside, size), site)
        aligned = outside.aligned(block, BUFFER_ALIGNMENT)
        self.check(b, b.apply(ops.NE, block, _NULL), site)
        return b.apply(ops.CLAIM, aligned)


def _saturated(b: Builder, size: Value) -> Value:
    """A product of extents that wraps round in 64 bits must not pass for a small size."""

    def as_float(value: Value, depth: int) -> Value:
        code = value.op.code if value.op and depth else None
        if value.op is None or code not in (ops.ADD, ops.MUL, ops.SHL):
            return b.convert(ops.SITOFP, value, F64)
        left, right = value.op.operands
        right = b.integer(ops.SHL, 1, right) if code is ops.SHL else right
        parts = (as_float(operand, depth - 1) for operand in (left, right))
        return b.apply(ops.FADD if code is ops.ADD else ops.FMUL, *parts)

    if isinstance(size, Constant):
        return size
    magnitude = b.apply(ops.FABS, as_float(size, _DEEPEST_SIZE))
    fits = b.apply(ops.FLT, magnitude, constant(F64, HOPELESS_SIZE))
    return b.apply(ops.SELECT, fits, size, constant(I64, HOPELESS_SIZE))


def _reserve(b: Builder, record: Value, size: Value, site: Site) -> Value:
    """The record's block, at least doubled if `size` and padding do not fit. Null on failure."""
    capacity = b.load(I64, record, 8)
    with b.inside(_unless(b, b.apply(ops.ULT, size, capacity), site)):
        b.call(_FREE, [b.load(PTR, record)])
        needed = b.add(b.integer(ops.UMIN, size, HOPELESS_SIZE), 1)
        wanted = b.apply(ops.SMAX, needed, b.add(capacity, capacity))
        (block,) = b.call(_MALLOC, [b.add(wanted, BUFFER_ALIGNMENT)], [PTR])
        b.store(record, block)
        b.store(record, b.apply(ops.SELECT, b.apply(ops.EQ, block, _NULL), _EMPTY, wanted), 8)
    return b.load(PTR, record)


def _unless(b: Builder, condition: Value, site: Site) -> Region:
    """The rare arm of a new `if`."""
    branch = b.if_(condition)
    branch.attr = site
    Builder(branch.regions[0]).yield_()
    return branch.regions[1]
