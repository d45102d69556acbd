"""Values, operations, regions and functions.

A value is visible after its definition, in its own region and those inside it. Values keep no
list of their uses: a pass walks forward with a substitution, which keeps it linear.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import field, fields
from enum import IntFlag, auto
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from fmatic.ir.errors import Location
from fmatic.ir.evaluate import DTYPES, Lanes, round_to, widen
from fmatic.ir.ops import Opcode
from fmatic.ir.records import mutable, record
from fmatic.ir.types import BOOL, I64, PTR, Type, vector


class Flags(IntFlag):
    """What an operation allows, with LLVM's meanings."""

    CONTRACT = auto()
    REASSOC = auto()
    NSZ = auto()
    ARCP = auto()
    AFN = auto()
    NNAN = auto()
    NINF = auto()
    NSW = auto()  # of integer arithmetic: it does not wrap as signed
    NANFITS = auto()  # of a conversion: any NaN is quiet, and has no bits that the result lacks


STRICT = Flags(0)
FREE_ORDER = Flags.CONTRACT | Flags.REASSOC  # of a sum whose source leaves its order open


class Value:
    """The result of `op`, or a region's parameter where `op` is None."""

    __slots__ = ("op", "rank", "type")
    rank: int  # among the factors of a product, once it has been one: see `analysis.linear`

    def __init__(self, type: Type, op: Op | None = None) -> None:
        self.type = type
        self.op = op


class Constant(Value):
    """Visible everywhere, and made once for each type and bits: see `constant`."""

    __slots__ = ("__weakref__", "data", "values")

    def __init__(self, type: Type, data: bytes) -> None:
        super().__init__(type)
        self.data = data  # as in memory; a byte for each bool
        self.values: tuple[Any, ...] = tuple(widen(self.lanes, type.element).tolist())

    @property
    def lanes(self) -> Lanes:
        return np.frombuffer(self.data, DTYPES[self.type.element])

    def __reduce__(self) -> tuple[object, tuple[Type, bytes]]:
        return constant_from_bytes, (self.type, self.data)


class Table(Value):
    """A pointer to bytes that never change, aligned to 64. Visible everywhere."""

    __slots__ = ("data",)

    def __init__(self, data: bytes) -> None:
        super().__init__(PTR)
        self.data = data


class Symbol(Value):
    """A pointer to the module's function of that name, or else to what the linker finds."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        super().__init__(PTR)
        self.name = name


_constants: WeakValueDictionary[tuple[Type, bytes], Constant] = WeakValueDictionary()


def constant_from_bytes(type: Type, data: bytes) -> Constant:
    found = _constants.get((type, data))
    if found is None:
        found = _constants.setdefault((type, data), Constant(type, data))
    return found


def constant(type: Type, value: float | Sequence[float]) -> Constant:
    """A number for every lane, or one for each. Integers wrap, and floats round to nearest."""
    values: Sequence[Any] = value if isinstance(value, (tuple, list)) else (value,) * type.lanes
    if type.is_float:
        with np.errstate(all="ignore"):
            data = round_to(np.array(values, "f8"), type.element).tobytes()
    elif type.element is BOOL:
        data = bytes(map(bool, values))
    elif type.lanes == 1:
        data = (int(values[0]) & (1 << type.bits) - 1).to_bytes(type.size, "little")
    else:
        size, mask = type.bits // 8, (1 << type.bits) - 1
        data = b"".join([(int(lane) & mask).to_bytes(size, "little") for lane in values])
    return constant_from_bytes(type, data)


@lru_cache(maxsize=1024)
def i64(value: int) -> Constant:
    return constant(I64, value)


@lru_cache(maxsize=256)
def prefix_mask(count: int, lanes: int) -> Constant:
    return constant(vector(BOOL, lanes), [lane < count for lane in range(lanes)])


def known_int(value: Value) -> int | None:
    """The signed value of a scalar integer, bool or pointer constant; None for anything else."""
    if type(value) is Constant and value.type.lanes == 1 and not value.type.is_float:
        return int(value.values[0])
    return None


TRUE = constant(BOOL, True)
FALSE = constant(BOOL, False)


@record
class Access:
    """The attribute of a memory operation."""

    offset: int = 0  # bytes added to the pointer
    volatile: bool = False
    streaming: bool = False  # a store past the caches, aligned to its own size


# How a warning's message begins, by the name that `np.errstate` has for its event.
FLAGGED = {"over": "overflow", "divide": "divide by zero"}


# What the runtime gives to code that Python calls. A failed check may have the first as its error.
PRINT, STACK_FLOOR = "fmatic.print", "fmatic.stack_floor"


@record
class Site:
    """The attribute of a check: what its failure means."""

    error: str  # the exception's name: "IndexError", "ZeroDivisionError", "Trap"
    message: str
    location: Location | None = None
    detail: str = ""  # follows the message, with a `{}` for each number that the check shows

    @property
    def is_warning(self) -> bool:
        """Such a check stands just before the function returns, and lets it give its results."""
        return self.error == "warning"


@record
class Loop:
    """The attribute of a `for`."""

    name: str = "i"  # what the source calls the index
    disjoint: bool = False  # inside, no write overlaps an access from another root pointer
    cold: bool = False  # a fallback that is not worth planning
    estimate: int | None = None  # a typical count, where the count is no constant
    recovered: bool = False  # from a loop that another compiler wrote, and may have unrolled
    unblocked: bool = False  # its sums are not taken in blocks, however long they are
    ways: int = 0  # partial sums that take the terms in turn, and are then added by halves
    parallel: bool = False  # its source asks for threads, and so what a failure leaves is open


class Role(IntFlag):
    """What C's convention must know of an argument, beside its type."""

    PLAIN = 0
    UNSIGNED = auto()  # a narrow integer that is extended with zeros
    MEMORY = auto()  # goes on the stack, even if registers are left
    JOINED = auto()  # is part of one aggregate with the argument before it
    ALIGNED = auto()  # starts an aggregate that is aligned to 16 bytes
    RESULT = auto()  # points to memory for the result
    VARIADIC = auto()  # stands for `...` in a call
    REST = auto()  # of a parameter: nobody passes it, and it points past those on the stack
    ALIGNED_32 = auto()
    ALIGNED_64 = auto()


ALIGNING_ROLES = {16: Role.ALIGNED, 32: Role.ALIGNED_32, 64: Role.ALIGNED_64}


@record
class Passing:
    """Of a `call` or a function whose vectors and several results go in registers, as in C."""

    roles: tuple[Role, ...] = ()  # one for each argument
    returns_twice: bool = False  # as `setjmp` does


class Op:
    """One operation. `fmatic.ir.ops` says what its operands, attribute and regions mean."""

    __slots__ = ("attr", "code", "flags", "location", "operands", "regions", "results")

    def __init__(
        self,
        code: Opcode,
        operands: Sequence[Value] = (),
        types: Iterable[Type] = (),
        attr: Any = None,
        flags: Flags = STRICT,
        location: Location | None = None,
        regions: tuple[Region, ...] = (),
    ) -> None:
        self.code = code
        self.operands = tuple(operands)
        results = []
        for type in types:  # quicker than a comprehension, for one
            results.append(Value(type, self))
        self.results = tuple(results)
        self.attr = attr
        self.flags = flags
        self.location = location
        self.regions = regions

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def moved(self) -> Value:
        """What an access to memory loads or stores."""
        return self.results[0] if self.results else self.operands[1]

    def set_result_types(self, types: Iterable[Type]) -> None:
        """For a nested operation, whose results are known only once its regions are built."""
        self.results = tuple(Value(type, self) for type in types)

    def take_over(self, results: Iterable[Value]) -> None:
        """Defines what another operation did, so that the users need no change."""
        self.results = tuple(results)
        for result in self.results:
            result.op = self


class Region:
    """Parameters and a list of operations, of which the last is a terminator."""

    __slots__ = ("ops", "params")

    def __init__(self, types: Iterable[Type] = ()) -> None:
        self.params = tuple(Value(type) for type in types)
        self.ops: list[Op] = []

    def walk(self) -> Iterator[Op]:
        """Every operation in program order, each before those nested in it."""
        pending = self.ops[::-1]
        while pending:
            op = pending.pop()
            yield op
            if op.regions:
                for region in op.regions[::-1]:
                    pending += region.ops[::-1]


@mutable
class Function:
    """A function with the C calling convention."""

    name: str
    body: Region
    results: tuple[Type, ...] = ()
    # Pointer parameters as C's `restrict`: a byte that is written is reached from one root only.
    noalias: set[Value] = field(default_factory=set)
    # Integer parameters that are a caller's numbers and not sizes, so that a sum with one may wrap.
    unbounded: set[Value] = field(default_factory=set)
    # Sums keep the order written even under `reassoc`, so an item's bits never depend on the plan.
    ordered_sums: bool = False
    # Only checks and the order or equality of integers keep an access inside its array, so one that
    # depends on any other condition may be made regardless.
    bounds_checked: bool = False
    # Buffers of constant size stay on the stack, as C's local arrays do, unless they are huge.
    large_frame: bool = False
    exported: bool = True
    called: bool = False  # it is never inlined
    unsigned_result: bool = False  # a narrow one is extended with zeros, and not with its sign
    takes_status: bool = False  # lowering has added a last parameter, `int32_t *status`
    shows_numbers: bool = False  # a failed check leaves its numbers in two i64 after the status
    aborts: bool = False  # it calls `abort` where another would fail, and so takes no status
    # Only the planner's buffers need the heap. They give it no status: without one, it aborts.
    scratch: bool = False
    names: dict[Value, str] = field(default_factory=dict)  # of array parameters, for schedules
    passing: Passing | None = None

    @property
    def params(self) -> tuple[Value, ...]:
        return self.body.params

    def name_of(self, param: Value) -> str:
        return self.names.get(param) or f"arg{self.params.index(param)}"


TRAITS = tuple(f.name for f in fields(Function) if f.default is False)  # as the text names them


@mutable
class Module:
    """Functions that are compiled together, by name."""

    functions: dict[str, Function] = field(default_factory=dict)
    sites: tuple[Site, ...] = ()  # once checks are lowered, status n stands for site n - 1
    schedule: str = ""  # once loops are planned, the steps that were taken

    def add(self, function: Function) -> Function:
        self.functions[function.name] = function
        return function
