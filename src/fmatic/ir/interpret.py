"""Runs IR one operation at a time. It is slow, and is the oracle for every pass."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fmatic.ir import ops
from fmatic.ir.address_space import Fault, Memory
from fmatic.ir.core import (
    Access,
    Constant,
    Function,
    Module,
    Op,
    Region,
    Site,
    Symbol,
    Table,
    Value,
)
from fmatic.ir.core import constant as make_constant
from fmatic.ir.evaluate import DTYPES, Lanes, widen
from fmatic.ir.fold import evaluate
from fmatic.ir.ops import Effect, Opcode
from fmatic.ir.types import PTR, Type

__all__ = ["CheckFailed", "Fault", "interpret"]

_LARGEST_ALLOCATION = 1 << 32  # `malloc` fails beyond it
_OUTSIDE_ADDRESSES = -1 << 20  # functions get addresses from here up, where no memory lies

Frame = dict[Value, Lanes]
Exit = tuple[Op, list[Lanes]]  # a terminator and its operands, on their way out


class CheckFailed(Exception):
    def __init__(self, site: Site) -> None:
        super().__init__(f"{site.error}: {site.message}")
        self.site = site


def interpret(
    module: Module,
    name: str,
    *arguments: Any,
    symbols: Mapping[str, Callable[..., Any] | Lanes] | None = None,
    arrays: Iterable[Lanes] = (),
) -> Any:
    """Calls a function, and gives None, its result, or a tuple of its results.

    A pointer argument is a NumPy array, or an address inside one of `arrays`. Any other is a
    number, or one for each lane. An outside symbol is an array or a Python function of numbers;
    `malloc`, `realloc` and `free` are built in, and a leak is a fault.
    """
    machine = _Machine(module, symbols or {})
    for array in arrays:
        machine.memory.add(array)
    function = module.functions[name]
    inputs = [
        machine.lanes(param.type, argument)
        for param, argument in zip(function.params, arguments, strict=True)
    ]
    with np.errstate(all="ignore"):
        outputs = list(map(_outside, function.results, machine.call(function, inputs)))
    if machine.heap:
        raise Fault(f"{len(machine.heap)} heap blocks were never freed")
    return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None


def _outside(type: Type, lanes: Lanes) -> Any:
    numbers = widen(lanes, type.element)
    return numbers[0] if type.lanes == 1 else numbers.copy()


class _Machine:
    def __init__(self, module: Module, symbols: Mapping[str, Callable[..., Any] | Lanes]) -> None:
        self.memory = Memory()
        self.heap: dict[int, int] = {}  # each block's size
        self._owners: list[int] = []
        self._tables: dict[Value, Lanes] = {}
        self._addresses: dict[str, int] = {}
        self._callees: dict[int, Function | Callable[..., Any]] = {}
        known: dict[str, Function | Callable[..., Any] | Lanes] = {
            "malloc": self._malloc,
            "realloc": self._realloc,
            "free": self._free,
            **symbols,
            **module.functions,
        }
        for address, (name, meaning) in enumerate(known.items(), _OUTSIDE_ADDRESSES):
            if isinstance(meaning, np.ndarray):
                self._addresses[name] = self.memory.add(meaning)
            else:
                self._addresses[name] = address
                self._callees[address] = meaning

    def lanes(self, type: Type, given: Any) -> Lanes:
        if isinstance(given, (np.ndarray, np.generic)):
            if type is PTR and isinstance(given, np.ndarray):
                given = self.memory.add(given)
            elif given.dtype == DTYPES[type.element]:
                return np.broadcast_to(given, type.lanes).copy()
            else:
                given = given.tolist()
        return make_constant(type, given).lanes

    def call(self, function: Function, arguments: Sequence[Lanes]) -> list[Lanes]:
        outer, self._owners = self._owners, []
        try:
            return self._region(function.body, arguments, {})[1]
        finally:
            for owner in self._owners:
                self._free(int.from_bytes(self.memory.read(owner, 8), "little"))
                self.memory.release(owner)
            self._owners = outer

    def _region(self, region: Region, arguments: Sequence[Lanes], frame: Frame) -> Exit:
        frame.update(zip(region.params, arguments, strict=True))
        buffers = []
        try:
            for op in region.ops:
                code = op.code
                operands = [frame[v] if v in frame else self._global(v) for v in op.operands]
                if code.effect is Effect.TERMINATOR:
                    if code is ops.UNREACHABLE:
                        raise Fault("control reached `unreachable`")
                    return op, operands
                if code.evaluate is not None:
                    results = [_computed(op, operands)]
                elif op.regions:
                    end, results = self._nested(op, operands, frame)
                    if end.code is not ops.YIELD and end.attr is not op:
                        return end, results
                elif code is ops.BUFFER:
                    buffers.append(self.memory.allocate(operands[0].item()))
                    results = [self.lanes(PTR, buffers[-1])]
                else:
                    results = _EFFECTS[code](self, op, *operands)
                frame.update(zip(op.results, results, strict=True))
        finally:
            for address in buffers:
                self.memory.release(address)
        raise Fault("a region has no terminator")

    def _nested(self, op: Op, operands: list[Lanes], frame: Frame) -> Exit:
        body = op.regions[0]
        if op.code in ops.DERIVING:
            raise Fault(f"`{op.code.name}` must first go through the pass `derive`")
        if op.code is ops.IF:
            return self._region(body if operands[0][0] else op.regions[1], (), frame)
        if op.code is ops.FOR:
            end, carried, start = _FINISHED, operands[1:], 0
            if ways := op.attr.ways:
                start = operands[0].item() // ways * ways
                sums = carried * ways
                for index in range(start):
                    given = [np.array([index], "i8"), sums[index % ways]]
                    _, (sums[index % ways],) = self._region(body, given, frame)
                while half := len(sums) // 2:
                    sums = list(map(np.add, sums[:half], sums[half:]))
                carried = sums
            for index in range(start, operands[0].item()):
                end, carried = self._region(body, [np.array([index], "i8"), *carried], frame)
                if end.code is not ops.YIELD:
                    break
            return end, carried
        while True:
            end, operands = self._region(body, operands, frame)
            if op.code is ops.BLOCK or end.attr is not op:
                return end, operands

    def _global(self, value: Value) -> Lanes:
        if isinstance(value, Constant):
            return value.lanes
        if isinstance(value, Table):
            if value not in self._tables:
                self._tables[value] = self.lanes(PTR, self.memory.add_table(value.data))
            return self._tables[value]
        if not isinstance(value, Symbol):
            raise Fault("a value is used before its definition")
        if value.name not in self._addresses:
            raise Fault(f"the symbol {value.name!r} is not defined")
        return self.lanes(PTR, self._addresses[value.name])

    def _call(self, op: Op, pointer: Lanes, *arguments: Lanes) -> list[Lanes]:
        callee = self._callees.get(pointer.item())
        if callee is None:
            raise Fault(f"no function lies at {pointer.item():#x}")
        if isinstance(callee, Function):
            return self.call(callee, arguments)
        types = (operand.type for operand in op.operands[1:])
        given = callee(*(number.tolist() for number in map(_outside, types, arguments)))
        given = given if isinstance(given, tuple) else (given,)
        return [self.lanes(r.type, number) for r, number in zip(op.results, given, strict=False)]

    def _malloc(self, size: int) -> int:
        if not 0 <= size <= _LARGEST_ALLOCATION:
            return 0
        address = self.memory.allocate(size)
        self.heap[address] = size
        return address

    def _realloc(self, old: int, size: int) -> int:
        new = self._malloc(size)
        if new and old:
            self.memory.write(new, self.memory.read(old, min(size, self.heap.get(old, 0))))
            self._free(old)
        return new

    def _owner(self, op: Op) -> list[Lanes]:
        self._owners.append(self.memory.allocate(8))
        self.memory.write(self._owners[-1], bytes(8))
        return [self.lanes(PTR, self._owners[-1])]

    def _free(self, address: int) -> None:
        if address:
            if address not in self.heap:
                raise Fault(f"{address:#x} is freed, but is no heap block")
            del self.heap[address]
            self.memory.release(address)

    def _load(self, op: Op, pointer: Lanes) -> list[Lanes]:
        type = op.result.type
        data = self.memory.read(pointer.item() + op.attr.offset, type.size)
        return [np.frombuffer(data, DTYPES[type.element])]

    def _store(self, op: Op, pointer: Lanes, value: Lanes) -> list[Lanes]:
        address = pointer.item() + op.attr.offset
        if op.attr.streaming and address % value.nbytes:
            raise Fault(f"a streaming store of {value.nbytes} bytes at {address:#x} is misaligned")
        self.memory.write(address, value.tobytes())
        return []

    def _load_lanes(self, op: Op, pointer: Lanes, *where: Lanes) -> list[Lanes]:
        lanes = np.zeros(op.result.type.lanes, DTYPES[op.result.type.element])
        for lane, address in _active_lanes(op, pointer, where, lanes.itemsize):
            data = self.memory.read(address, lanes.itemsize)
            lanes[lane : lane + 1] = np.frombuffer(data, lanes.dtype)
        return [lanes]

    def _store_lanes(self, op: Op, pointer: Lanes, value: Lanes, *where: Lanes) -> list[Lanes]:
        for lane, address in _active_lanes(op, pointer, where, value.itemsize):
            self.memory.write(address, value[lane : lane + 1].tobytes())
        return []

    def _atomic_add(self, op: Op, pointer: Lanes, amount: Lanes) -> list[Lanes]:
        old = np.frombuffer(self.memory.read(pointer.item(), 8), "i8")
        self.memory.write(pointer.item(), (old + amount).tobytes())
        return [old]

    def _compare_swap(self, op: Op, pointer: Lanes, expected: Lanes, new: Lanes) -> list[Lanes]:
        old = np.frombuffer(self.memory.read(pointer.item(), 8), "i8")
        self.memory.write(pointer.item(), np.where(old == expected, new, old).tobytes())
        return [old]

    def _check(self, op: Op, condition: Lanes, *shown: Lanes) -> list[Lanes]:
        if not condition[0]:
            raise CheckFailed(op.attr)
        return []

    def _flag(self, op: Op, condition: Lanes, pointer: Lanes, number: Lanes) -> list[Lanes]:
        store = Op(ops.STORE, op.operands[1:], attr=Access())
        return [] if condition[0] else self._store(store, pointer, number)


def _computed(op: Op, operands: list[Lanes]) -> Lanes:
    if op.code.effect is Effect.PARTIAL:
        a, b = operands
        overflows = op.code in (ops.SDIV, ops.SREM) and (a == np.iinfo(a.dtype).min) & (b == -1)
        if np.any((b == 0) | overflows):
            raise Fault(f"`{op.code.name}` of {a} by {b}")
    return evaluate(op, operands)


def _active_lanes(
    op: Op, pointer: Lanes, where: Sequence[Lanes], size: int
) -> list[tuple[int, int]]:
    """Each lane that a masked access touches, and its address. `where` is `[distances,] mask`."""
    *distances, mask = where
    steps = distances[0].tolist() if distances else range(0, size * len(mask), size)
    origin = pointer.item() + op.attr.offset
    return [(lane, origin + steps[lane]) for lane in np.flatnonzero(mask).tolist()]


_FINISHED = Op(ops.YIELD)
_EFFECTS: dict[Opcode, Callable[..., list[Lanes]]] = {
    ops.LOAD: _Machine._load,
    ops.MASKED_LOAD: _Machine._load_lanes,
    ops.GATHER: _Machine._load_lanes,
    ops.STORE: _Machine._store,
    ops.MASKED_STORE: _Machine._store_lanes,
    ops.SCATTER: _Machine._store_lanes,
    ops.ATOMIC_ADD: _Machine._atomic_add,
    ops.COMPARE_SWAP: _Machine._compare_swap,
    ops.CHECK: _Machine._check,
    ops.FLAG: _Machine._flag,
    ops.CALL: _Machine._call,
    ops.CLAIM: lambda machine, op, pointer: [pointer],
    ops.OWNER: _Machine._owner,
    ops.PIN: lambda machine, op, value: [value],
    ops.PREFETCH: lambda machine, op, pointer: [],
    ops.DRAIN: lambda machine, op: [],
}
