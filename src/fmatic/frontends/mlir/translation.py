"""The state of translating a function and what it calls, which every dialect works on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice

from xdsl.dialects.builtin import MemRefType, TensorType
from xdsl.ir import Attribute, Block, Operation, SSAValue

from fmatic.frontends.mlir import attributes as attrs
from fmatic.frontends.mlir.formulas import Calculator
from fmatic.frontends.mlir.lanes import Rows
from fmatic.frontends.mlir.tensors.values import Memory, Tensor
from fmatic.frontends.mlir.text.formats import DYNAMIC, TERMINATORS
from fmatic.frontends.mlir.text.source import Source
from fmatic.frontends.mlir.views import View, array, stored
from fmatic.ir.core import Region, Table, Value, i64, known_int
from fmatic.ir.errors import CompileError, Location
from fmatic.ir.types import I64, PTR, Type

Datum = Rows | View | Tensor  # what an MLIR value stands for. A scalar is one row.
Data = Sequence[Datum]
Handler = Callable[["Translation", Operation], Data]

# What a handler raises where an operation's operands and attributes do not fit together.
_MISFITS = ValueError, IndexError, KeyError, TypeError, AttributeError, OverflowError


class Footprint:
    """What a program does to the roots of its memrefs."""

    def __init__(self) -> None:
        self.written: dict[Value | None, Location | None] = {}
        self.escaped: set[Value | None] = set()  # may be behind a memref whose root is unknown
        self.apart: set[frozenset[Value]] = set()  # pairs that a reduction takes not to overlap

    def write_to(self, root: Value) -> Location | None:
        return self.written.get(root) or (self.written.get(None) if root in self.escaped else None)


class Translation:
    """With `overlapping`, nothing is assumed of where the arguments lie."""

    def __init__(self, source: Source, handlers: Mapping[str, Handler], overlapping: bool) -> None:
        self.source = source
        self.handlers = handlers
        self.overlapping = overlapping
        self.b = Calculator(Region())
        self.values: dict[SSAValue, Datum] = {}
        self.footprint = Footprint()
        self.globals: dict[str, Table] = {}
        self.variables: set[Table] = set()  # the globals that are not constant
        self.memory = Memory(self.b)
        self.callers: list[str] = []  # the functions that are being translated, outermost first
        self.called: list[str] = []  # those that were not inlined, and so need a body of their own
        self.symbols: set[Value] = set()  # by which those are called
        self.inlined = 0  # operations
        self.mask: tuple[SSAValue, ...] = ()  # the operands of the `vector.mask` around
        self.point: Sequence[Value] = ()  # the indices of the `linalg` operation around

    def rows(self, value: SSAValue) -> Rows:
        datum = self.datum(value)
        if not isinstance(datum, list):
            raise CompileError(f"it needs a number or a vector, and has `{value.type}`")
        return datum

    def scalar(self, value: SSAValue) -> Value:
        (row,) = self.rows(value)
        return row

    def scalars(self, values: Iterable[SSAValue]) -> list[Value]:
        return list(map(self.scalar, values))

    def view(self, value: SSAValue, written: bool = False) -> View:
        datum = self.datum(value)
        if isinstance(datum, Tensor) and not written:
            datum = self.memory.in_memory(datum).view or datum
        if not isinstance(datum, View):
            raise CompileError(f"it needs a memref, and has `{value.type}`")
        if written:
            self.footprint.written.setdefault(datum.root, self.b.location)
        return datum

    def tensor(self, value: SSAValue) -> Tensor:
        datum = self.datum(value)
        if not isinstance(datum, Tensor):
            raise CompileError(f"it needs a tensor, and has `{value.type}`")
        return datum

    def updated(self, op: Operation, position: int) -> tuple[Tensor, View]:
        """The result of an operation that changes part of an operand, before the change."""
        tensor = self.memory.for_update(
            op, position, self.tensor(op.operands[position]), op.results[0]
        )
        assert tensor.view is not None
        return self.memory.held_in(tensor.view, *tensor.reads), tensor.view

    def _define(self, value: SSAValue, datum: Datum) -> None:
        self.values[value] = (
            self.memory.settled(datum, value) if isinstance(datum, Tensor) else datum
        )

    def datum(self, value: SSAValue) -> Datum:
        if value not in self.values:
            raise CompileError("it uses a value before its definition")
        return self.values[value]

    def data(self, values: Iterable[SSAValue]) -> list[Datum]:
        return list(map(self.datum, values))

    def mixed(self, op: Operation, name: str, dynamic: Iterator[SSAValue]) -> list[Value]:
        """A list of static sizes, with the next of `dynamic` wherever it has a gap."""
        sizes = attrs.listed(op, name)
        given = self.scalars(islice(dynamic, sizes.count(DYNAMIC)))[::-1]
        return [given.pop() if size == DYNAMIC else i64(size) for size in sizes]

    @contextmanager
    def at(self, op: Operation) -> Iterator[None]:
        """Gives the operation's name and place to what is built meanwhile, and to any error."""
        outer = self.b.location
        place = self.b.location = self.source.at(op)
        try:
            yield
        except CompileError as error:
            if error.location:
                raise
            raise CompileError(f"in `{op.name}`, {error.cause}", place, error.advice) from None
        except _MISFITS as error:
            cause = f"the operands, attributes and results of `{op.name}` do not fit together"
            raise CompileError(cause, place) from error
        self.b.location = outer

    def block(self, block: Block, arguments: Data) -> Operation:
        """Translates all but the terminator, and gives that."""
        for argument, datum in zip(block.args, arguments, strict=True):
            self._define(argument, datum)
        op: Operation
        for op in block.ops:
            if op.name in TERMINATORS and op.next_op is None:
                return op
            with self.at(op):
                if op.name not in self.handlers:
                    raise CompileError("the operation cannot stand here")
                for result, datum in zip(op.results, self.handlers[op.name](self, op), strict=True):
                    if not _suits(datum, result.type):
                        raise CompileError(f"the result cannot have the type `{result.type}`")
                    self._define(result, datum)
        raise CompileError("a block has no terminator")

    def flatten(self, values: Sequence[SSAValue]) -> list[Value]:
        """Plain values, to cross a branch or a call. A memref becomes its descriptor."""
        b, flat = self.b, []
        for value in values:
            datum = self.datum(value)
            if isinstance(datum, Tensor):
                advice = "Write the control flow in `scf`, without recursion."
                raise CompileError("a tensor cannot be passed here", None, advice)
            if isinstance(datum, View):
                self.footprint.escaped.add(datum.root)
                strides = [datum.stride(b, axis) for axis in range(len(datum.axes))]
                first = b.offset(datum.base, datum.distance(b))
                datum = [first, datum.start(b), *datum.shape, *strides]
            flat += datum
        return flat

    def rebuild(self, flat: Iterable[Value], types: Iterable[Attribute]) -> list[Datum]:
        """The inverse of `flatten`."""
        supply = iter(flat)
        data: list[Datum] = []
        for type in types:
            parts = list(islice(supply, len(flat_types([type]))))
            if isinstance(type, MemRefType):
                rank = len(parts) // 2 - 1
                view = self.described(type, parts[0], parts[2 : 2 + rank], parts[2 + rank :])
                regular = attrs.layout_of(type) is None
                data.append(view._replace(root=None, offset=parts[1], regular=regular))
            else:
                data.append(parts)
        return data

    def described(
        self, type: Attribute, base: Value, shape: Sequence[Value], strides: Sequence[Value] = ()
    ) -> View:
        """A memref, whose type overrides the extents and strides that it fixes."""
        element = attrs.element_of(type)
        size = stored(element).size
        extents = zip(attrs.extents_of(type), shape, strict=True)
        shape = [value if fixed is None else i64(fixed) for fixed, value in extents]
        layout = attrs.layout_of(type)
        if layout is None:
            return array(element, base, shape, self.b.c_order(shape, size)[1:])
        steps = zip(layout[0], strides, strict=True)
        strides = [value if fixed is None else i64(fixed * size) for fixed, value in steps]
        return array(element, base, shape, strides)._replace(offset=i64((layout[1] or 0) * size))


def _suits(datum: Datum, type: Attribute) -> bool:
    if isinstance(datum, View):
        return isinstance(type, MemRefType) and len(datum.axes) == len(attrs.extents_of(type))
    if isinstance(datum, Tensor):
        if not isinstance(type, TensorType):
            return attrs.is_buffer_view(type)
        extents = attrs.extents_of(type)
        pairs = zip(extents, map(known_int, datum.shape), strict=False)
        fits = len(extents) == len(datum.shape) and all(None in p or p[0] == p[1] for p in pairs)
        return fits and datum.element is attrs.element_of(type)
    return not isinstance(type, MemRefType) and [r.type for r in datum] == attrs.row_types(type)


def flat_types(types: Iterable[Attribute]) -> list[Type]:
    flat: list[Type] = []
    for type in types:
        if isinstance(type, MemRefType):
            flat += [PTR, I64, *[I64] * 2 * len(attrs.extents_of(type))]
        else:
            flat += attrs.row_types(type)
    return flat


def groups(op: Operation) -> list[Sequence[SSAValue]]:
    """The operands, in the groups that the generic syntax counts."""
    supply = iter(op.operands)
    sizes = attrs.optional(op, "operandSegmentSizes") or attrs.optional(op, "operand_segment_sizes")
    return [list(islice(supply, size)) for size in attrs.integers(sizes)]
