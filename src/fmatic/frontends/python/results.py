"""What a function returns, as results of its signature.

An array that nothing else can see is a result of its own. One that shares memory with an argument
or with another result is a `View`, which the caller makes after the call:

    t = x * 2
    return t, t[1:]    # one array result, and a view of it whose length is a second result

The caller makes each array whose shape follows from the arguments. The code allocates any other,
where the source makes it, and notes its address and shape in the caller's record.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING

from fmatic.frontends.python.numpy.creation import as_shape
from fmatic.frontends.python.numpy.elementwise import into
from fmatic.frontends.python.refusals import BadType
from fmatic.frontends.python.syntax.merges import Transient
from fmatic.frontends.python.values import layouts, recipes
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import (
    ONE,
    Array,
    Container,
    Counted,
    MaybeNone,
    Operand,
    Root,
    Scalar,
    Shape,
    Storage,
    describe,
    is_constant,
    is_number,
    is_sequence,
    python_int,
    regrouped,
    whole,
)
from fmatic.frontends.python.values.scalars import Either, as_scalar, holds, in_case, is_integer
from fmatic.frontends.python.values.usual import exact_result
from fmatic.ir import ops
from fmatic.ir.core import Op, Region, Symbol, Value, constant, known_int
from fmatic.ir.errors import CompileError
from fmatic.ir.parameters import Parameters
from fmatic.ir.signature import Argument, ArrayType, Element, Size, dense, product
from fmatic.ir.types import PTR
from fmatic.late import Late

if TYPE_CHECKING:
    from fmatic.frontends.python.containers import returning
else:
    returning = Late("fmatic.frontends.python.containers.returning")

MOST_SCRATCH = 256  # elements
_NULL = constant(PTR, 0)

Terms = Sequence[tuple[Value, Value]]


@dataclass(frozen=True)
class Output:
    """Stands in a function's result for one of the signature's arguments and results."""

    index: int


@dataclass(frozen=True)
class Choice:
    """Stands for the first of `numbers` whose flag is set, or else for the last, which has none."""

    flags: Sequence[Output]
    numbers: Sequence[Output]


@dataclass(frozen=True)
class View:
    """Stands for a view of one of `bases`, which `home` picks. Distances are in bytes."""

    bases: Mapping[int, Output]
    home: int | Output
    start: int | Output
    shape: Sequence[int | Output]
    strides: Sequence[int | Output]
    is_real: bool  # though a base is complex, so that it has one part of that
    is_read_only: bool
    may_be_base: bool  # as one that covers all of its base is taken to be, after a branch or loop
    whole_of: int | None  # a home of which it surely is the whole base, if it lies there
    field: Element | None  # its type, where the base is the bytes of records


@dataclass(frozen=True)
class Unless:
    """Stands for `value` if the flag is set, and else for None."""

    flag: Output
    value: object


@dataclass(frozen=True)
class Column:
    """One number of each item of a list. For each item it is a `Choice`, from arrays."""

    flags: Sequence[Output]
    numbers: Sequence[Output]
    weak: Sequence[bool]  # whether each of `numbers` stands for Python's own


@dataclass(frozen=True)
class Listing:
    """Stands for a list or set. `items` is a `Column`, a tuple of such, or None for no items."""

    kind: type
    items: object


def array_at(
    parameters: Parameters,
    type: ArrayType,
    pointer: Value,
    storage: Sequence[Storage] = (),
    skipped: int = 0,
    prefix: Terms = (),
) -> Array:
    """An argument or result, or the item that `prefix` reaches along its `skipped` first axes."""
    root = Root(type.element, tuple(map(parameters.size, type.shape[skipped:])), 0, storage)
    root.pointer, root.prefix, root.is_dense = pointer, prefix, type.strides is None
    root.strides = tuple(map(parameters.size, type.byte_strides[skipped:]))
    return whole(root)


class Results:
    def __init__(
        self,
        e: Emitter,
        parameters: Parameters,
        arguments: Sequence[Argument],
        as_numpy: bool,
        sizing: Collection[str],
    ) -> None:
        """Without `as_numpy`, every array but an argument itself is new and in C order."""
        self.e, self.parameters, self.arguments, self.as_numpy = e, parameters, arguments, as_numpy
        self.sizing = sizing
        self.made: list[Argument] = []
        self.pointers: list[Value] = []
        self.scalars: list[tuple[Value, Scalar]] = []  # the results that are one number
        self.given: dict[Array, int] = {}  # the index of each array argument
        self.escaping: set[Value] = set()  # the pointers that pass through a branch or loop
        self._outputs: dict[object, Output | View] = {}
        self._listings: dict[Container, Listing] = {}
        self._moved: dict[Value, Value] = {}  # the buffers that have become results
        self._computed: dict[Value, tuple[Value, Shape]] = {}  # and those that have a record

    def fresh(self, name: str) -> str:
        while any(name == other.name for other in (*self.arguments, *self.made)):
            name += "_"
        return name

    def returned(self, value: object) -> object:
        """`value` with an `Output` or a `View` for each array and number in it."""
        self._outputs.update({array: Output(index) for array, index in self.given.items()})
        arrays = list(dict.fromkeys(_arrays_in(value)))
        if self.as_numpy:
            for array in [array for array in arrays if self._is_view(array, arrays)]:
                self._outputs[array] = self._view(array)
        return self._described(value)

    def _described(self, value: object) -> object:
        if is_sequence(value):
            return regrouped(type(value), list(map(self._described, value)))
        if isinstance(value, Array):
            if value not in self._outputs:
                self._outputs[value] = self._new(value)
            return self._outputs[value]
        if isinstance(value, Scalar) or is_number(value):
            return self._number(as_scalar(value))
        if isinstance(value, MaybeNone):
            flag = self._scalar(Scalar(Element.bool, value.is_given, weak=True))
            return Unless(flag, self._described(value.value))
        if isinstance(value, Container):
            if value not in self._listings:
                self._listings[value] = returning.listing(self.e, value, self._with_record)
            return self._listings[value]
        if isinstance(value, Counted) and (places := self.e.lessons.origin(value)):
            self.e.lessons.learn(places)
        if not is_constant(value) or isinstance(value, Transient):
            raise BadType(f"a kernel cannot return {describe(value)}")
        return value

    def _add(
        self, type: ArrayType | Element, weak: bool = False, computed: bool = False
    ) -> tuple[Output, Value]:
        name = self.fresh(f"out{len(self.made) or ''}")
        self.made.append(Argument(name, type, weak=weak, computed=computed))
        self.pointers.append(Value(PTR))
        return Output(len(self.arguments) + len(self.made) - 1), self.pointers[-1]

    def _number(self, number: Scalar) -> Output | Choice:
        e = self.e
        if not (self.as_numpy and isinstance(number, Either) and _needs_own_types(number)):
            return self._scalar(exact_result(e, number))
        flags = [self._scalar(Scalar(Element.bool, x.when, weak=True)) for x in number.cases[:-1]]
        numbers = [self._scalar(in_case(e, number, case)) for case in number.cases]
        return Choice(flags, numbers)

    def add_flag(self, pointer: Value) -> None:
        """A result that the caller ignores. With it, the others are stored before a warning."""
        self.made.append(Argument(self.fresh("warning"), Element.i32))
        self.pointers.append(pointer)
        if len(self.made) == 1:  # a lone number would be returned, and have no pointer
            self._add(Element.i32)

    def _scalar(self, scalar: Scalar) -> Output:
        output, pointer = self._add(scalar.element, scalar.weak)
        self.scalars.append((pointer, scalar))
        return output

    def _new(self, array: Array) -> Output:
        if self._is_computed(array.shape):
            is_ready = array.is_whole and not recipes.is_stale(self.e, array.root)
            return self._with_record(array if is_ready else recipes.snapshot(self.e, array))
        order = (
            layouts.stride_order(self.e, array) if self.as_numpy else layouts.c_order(array.rank)
        )
        output, pointer = self._add(dense(array.element, self._shape_of(array), order.axes))
        stored = array.permuted(order.axes)
        type = ArrayType(array.element, self._shape_of(stored))
        self.deliver(array_at(self.parameters, type, pointer), stored)
        return output

    def _is_computed(self, shape: Shape) -> bool:
        """Not where compiling integer arguments in would tell the caller the shape."""
        e = self.e
        unknown = [extent for extent in shape if e.size_of(extent) is None]
        helpful = {name for extent in unknown for name in e.unknown(extent, "").names}
        can_be_known = helpful - {*self.sizing} and all(map(e.follows_from_arguments, unknown))
        return bool(unknown) and not can_be_known

    def _with_record(self, array: Array) -> Output:
        root = self._buffered(array).root
        output, record = self._add(ArrayType(root.element, (0,) * array.rank), computed=True)
        self._computed[root.pointer] = record, root.shape
        return output

    def _buffered(self, array: Array) -> Array:
        """A whole array, or else a copy of it, in a buffer that is no result yet."""
        recipes.materialise(self.e, array.root)
        if not self._is_buffer(array.root):
            array = recipes.snapshot(self.e, array)
            recipes.materialise(self.e, array.root)
        return array

    def _is_buffer(self, root: Root) -> bool:
        maker = None if root.recipe else root.pointer.op
        is_taken = maker and (maker.result in self._moved or maker.result in self._computed)
        return maker is not None and maker.code is ops.BUFFER and not is_taken

    def _shape_of(self, item: Operand) -> tuple[Size, ...]:
        shape = []
        for extent in item.shape if isinstance(item, Array) else ():
            size = self.e.size_of(extent)
            if size is None:
                raise self.e.unknown(
                    extent,
                    "the size of an item's result depends on values that the kernel computes",
                    "Return a large enough array, and the count.",
                )
            shape.append(size)
        return tuple(shape)

    def _is_view(self, array: Array, returned: Sequence[Array]) -> bool:
        """Whether the caller could tell it from a copy."""
        root, homes = array.root, _homes(array)
        if array in self._outputs or any(home.owner and home.owner.known for home in homes):
            return False
        others = [x for x in returned if x is not array]
        if any(x.root is not root and x.root.kin & root.kin for x in others):
            raise CompileError(
                "two of these results share memory on only some of the paths to here",
                advice=recipes.COPY_ADVICE,
            )
        is_seen = any(home.is_argument for home in homes) or recipes.is_stale(self.e, root)
        if is_seen or any(_may_share(array, x) for x in others):
            if root.may_be_view:
                raise self.e.unknown(
                    self.e.product(array.shape),
                    "whether this result is a view or a copy is not known when compiling",
                    recipes.VIEW_ADVICE,
                )
            return True
        repeats = any(not s and n is not ONE for s, n in zip(array.steps, array.shape, strict=True))
        is_sized = all(self.e.size_of(extent) is not None for extent in array.shape)
        return not root.may_be_view and (bool(array.read_only) or repeats or not is_sized)

    def _view(self, array: Array) -> Output | View:
        homes = sorted(_homes(array), key=lambda home: home.serial)
        bases = {home.serial: self._base(home) for home in homes}
        own = [x.serial for x in homes if x.owner is array.root and not x.is_argument]
        whole_of = own[0] if own and array.is_whole and not array.read_only else None
        if whole_of is not None and not homes[1:]:
            return bases[whole_of]
        home, start, strides = layouts.placement_of(self.e, array)
        return View(
            bases,
            self._integer(home),
            self._integer(start),
            list(map(self._integer, array.shape)),
            list(map(self._integer, strides)),
            array.element.parts == 1 and any(x.owner and x.owner.element.parts > 1 for x in homes),
            bool(array.read_only),
            array.placement is not None and not array.read_only,
            whole_of,
            array.element
            if any(x.owner and x.owner.element is Element.u8 for x in homes)
            else None,
        )

    def _integer(self, value: Value) -> int | Output:
        known = known_int(value)
        if known is not None:
            return known
        output = self._outputs.get(value) or self._scalar(Scalar(Element.i64, value, weak=True))
        assert isinstance(output, Output)
        self._outputs[value] = output
        return output

    def _base(self, home: Storage) -> Output:
        """The whole array that `home` was made for."""
        root = home.owner
        assert root
        if home.is_argument:
            return Output(-1 - home.serial)
        if home not in self._outputs and self._is_computed(root.shape):
            self._outputs[home] = self._with_record(whole(root))
        if home not in self._outputs:
            type = ArrayType(root.element, self._shape_of(whole(root)))
            pointer = self._buffered(whole(root)).root.pointer
            self._outputs[home], self._moved[pointer] = self._add(type)
            self.escaping.update(self.pointers[-1:] if home.escapes else ())
        output = self._outputs[home]
        assert isinstance(output, Output)
        return output

    def move_buffers(self, body: Region) -> None:
        """Has the code work in the results that stand for its buffers."""
        for op in body.walk() if self._moved else ():
            op.operands = tuple([self._moved.get(value, value) for value in op.operands])
        if self._computed:
            old, body.ops = body.ops, []
            with self.e.at(body):
                for record, _ in self._computed.values():
                    self.e.store(record, _NULL)
                for op in old:
                    if op.code is ops.BUFFER and op.result in self._computed:
                        self._allocate(op, *self._computed[op.result])
                    else:
                        body.ops.append(op)

    def _allocate(self, buffer: Op, record: Value, shape: Shape) -> None:
        e = self.e
        e.location = buffer.location
        as_shape(e, tuple(map(python_int, shape)))  # so that its size has not wrapped
        (block,) = e.call(Symbol("malloc"), [e.greatest(buffer.operands[0], ONE)], [PTR])
        e.require(e.apply(ops.NE, block, _NULL), "MemoryError", "there is no memory for the result")
        e.op(ops.CLAIM, [block]).take_over(buffer.results)
        for place, word in enumerate([buffer.result, *shape]):
            e.store(record, word, 8 * place)

    def deliver(self, target: Array, item: Operand) -> None:
        """Puts `item` in `target`. A whole local array is made there in the first place."""
        root = item.root if isinstance(item, Array) and item.is_whole and item.rank else None
        if not (
            root
            and root.element is target.element
            and self._is_buffer(root)
            and not recipes.is_stale(self.e, root)
            and not any(storage.is_pinned for storage in root.storage)
            and not (target.root.prefix and _is_scratch(root))
        ):
            into(self.e, target, item)
            return
        new = target.root
        for op in root.accesses:
            terms = list(op.operands[1:])
            terms[1 : 2 * len(new.strides) : 2] = new.strides
            op.operands = (new.pointer, *(value for term in new.prefix for value in term), *terms)
        root.pointer, root.prefix, root.strides = new.pointer, new.prefix, new.strides
        recipes.note_write(self.e, new)

    def stacked(self, item: Operand, batch: tuple[Size, ...], numbering: Terms) -> Output:
        """A new stack with `item` at the place that the terms of `numbering` add up to."""
        item = exact_result(self.e, item) if isinstance(item, Scalar) else item
        if not batch and isinstance(item, Scalar):
            return self._scalar(Scalar(item.element, *item.parts))
        type, size = ArrayType(item.element, batch + self._shape_of(item)), self.parameters.size
        output, pointer = self._add(type)
        spacing = product(type.element.size, *type.shape[len(batch) :])
        prefix = [
            (index, size(product(self.e.size_of(stride) or 0, spacing)))
            for index, stride in numbering
        ]
        self.deliver(array_at(self.parameters, type, pointer, (), len(batch), prefix), item)
        return output


def _arrays_in(value: object) -> Iterator[Array]:
    if isinstance(value, Array):
        yield value
    elif isinstance(value, MaybeNone):
        yield from _arrays_in(value.value)
    elif is_sequence(value):
        for item in value:
            yield from _arrays_in(item)


def _homes(array: Array) -> set[Storage]:
    """Where NumPy may have it."""
    root = array.root
    homes = {x for x in root.storage.union(root.original[0] if root.original else ()) if x.owner}
    serial = known_int(array.placement.home) if array.placement and not root.may_be_view else None
    return {home for home in homes if serial in (None, home.serial)}


def _may_share(a: Array, b: Array) -> bool:
    is_copied = bool(a.root.original or b.root.original)
    return not _homes(a).isdisjoint(_homes(b)) and (is_copied or a.root.may_overlap(b.root))


def _is_scratch(root: Root) -> bool:
    """A small array that is worked on is best kept private: in registers, or an item to a lane."""
    extents = [known_int(extent) for extent in root.shape]
    return root.is_read and None not in extents and prod(filter(None, extents)) <= MOST_SCRATCH


def _needs_own_types(number: Either) -> bool:
    """A choice slows the call, so a Python number that a float or an int64 holds gets none."""
    if is_integer(number.element) and number.element is not Element.i64:
        return True
    own = [(case.element, case.weak) for case in number.cases]
    promoted = number.element, number.weak
    return promoted not in own or not all(
        kind == promoted or (case.weak and holds(number.element, number, case))
        for kind, case in zip(own, number.cases, strict=True)
    )
