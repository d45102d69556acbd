"""What a variable holds while a function is being translated.

Anything known while compiling is the Python object itself: a number, None, a tuple, a module.
The classes here stand for the rest.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

import numpy as np

from fmatic.frontends.python.values.blocks import Block
from fmatic.ir.core import Flags, Op, Region, Value, i64, known_int
from fmatic.ir.errors import Location
from fmatic.ir.known import Known
from fmatic.ir.signature import Element
from fmatic.ir.trees import regrouped as regrouped

if TYPE_CHECKING:
    from fmatic.frontends.python.values.emitter import Emitter

ZERO, ONE = i64(0), i64(1)

Index = Sequence[Value]
Shape = tuple[Value, ...]
Steps = tuple[tuple[int, Value], ...]  # the root's axes that a view's axis moves along, and how far


class Scalar:
    """A number known at run time: one part, or a real and an imaginary one.

    A weak one is Python's own bool, int, float or complex, and gives way to NumPy's types.
    """

    __slots__ = ("element", "parts", "weak")

    def __init__(self, element: Element, *parts: Value, weak: bool = False) -> None:
        self.element = element
        self.parts = parts
        self.weak = weak

    @property
    def value(self) -> Value:
        return self.parts[0]


class Storage:
    """The identity of a block of memory. Two roots may overlap only if they share one."""

    __slots__ = ("escapes", "is_argument", "is_open", "is_pinned", "owner", "serial", "written")

    def __init__(self, serial: int = 0, *, is_argument: bool = False) -> None:
        self.serial = serial  # an argument's is negative
        self.owner: Root | None = None  # the array that it was made for
        self.is_argument = is_argument
        self.written = False
        self.is_open = False  # its dtype follows what is stored in it
        self.is_pinned = False  # a second root has its address, so it cannot move
        self.escapes = False  # that address passes through a branch or loop


class Recipe:
    """How to compute any element of an array that is not in memory, as of where it was written."""

    __slots__ = (
        "compute", "cost", "flags", "gap", "height", "inputs", "last", "location", "loop_depth",
        "pick", "reads", "shared", "time",
    )  # fmt: skip

    compute: Callable[[Index], Scalar]
    inputs: Sequence[Array]
    reads: frozenset[Storage]  # directly or through other recipes
    cost: int  # of one element, in additions
    height: int  # of the tree of recipes under it
    gap: Region  # where the array is stored, should that become necessary
    time: int  # the number of writes before it
    loop_depth: int
    location: Location | None
    flags: Flags
    shared: bool  # a variable that is read in several places holds it
    last: tuple[Region, tuple[Value, ...], Scalar] | None  # the element most recently computed
    pick: Pick | None


class Pick(NamedTuple):
    """The elements of `whole` where `mask` is set, which lie at `positions` along its axes."""

    whole: Array
    mask: Array
    positions: Sequence[Array]


class Root:
    """A whole array, in memory at `pointer` or else still a `recipe`."""

    __slots__ = (
        "accesses", "apart", "block", "element", "has_unknown_order", "is_dense", "is_read", "kin",
        "known", "may_be_view", "original", "pointer", "prefix", "read_only", "recipe", "serial",
        "shape", "storage", "strides",
    )  # fmt: skip

    pointer: Value
    strides: Shape

    def __init__(
        self, element: Element, shape: Shape, serial: int, storage: Iterable[Storage] = ()
    ) -> None:
        self.element = element
        self.shape = shape
        self.serial = serial  # orders roots by age, and so by how long their memory lives
        self.storage = frozenset(storage)
        if not self.storage:
            own = Storage(serial)
            own.owner, self.storage = self, frozenset([own])
        self.is_dense = True  # in C order, with no gaps
        self.has_unknown_order = False  # NumPy may lay it out in another way
        self.recipe: Recipe | None = None
        self.block: Block | None = None  # that has its memory, if one has
        self.prefix: Sequence[tuple[Value, Value]] = ()  # the terms that reach a stack's item
        self.accesses: list[Op] = []  # every `element` of it
        self.is_read = False
        self.known: Known | None = None  # its values, if it is a constant
        self.read_only = ""  # why it may not be written
        # Where this is a copy that Python would not have made: what of, and at which time.
        self.original: tuple[frozenset[Storage], int] | None = None
        self.may_be_view = False  # whether it is such a copy cannot be told, even at run time
        self.kin: frozenset[Storage] = frozenset()  # what it and other such copies were made from
        # Roots that share its storage but never its memory, as two buffers that are swapped do.
        self.apart: list[Root] = []

    def may_overlap(self, other: Root) -> bool:
        return not self.storage.isdisjoint(other.storage) and other not in self.apart


class Placement(NamedTuple):
    """Where NumPy would have an array: the serial of a storage, and distances in bytes there."""

    home: Value
    start: Value
    strides: Shape


class Array:
    """A view, whose root's subscripts are `offsets` plus a multiple of each of its own."""

    __slots__ = ("offsets", "part", "placement", "read_only", "root", "shape", "steps")

    def __init__(
        self,
        root: Root,
        shape: Shape,
        offsets: Shape,
        steps: tuple[Steps, ...],
        part: int | None = None,
    ) -> None:
        self.root = root
        self.shape = shape
        self.offsets = offsets
        self.steps = steps
        self.part = part  # of a complex root, for `.real` and `.imag`
        self.read_only = ""  # why this view may not be written
        self.placement: Placement | None = None  # of the root, unless it is its storage's owner

    @property
    def element(self) -> Element:
        return self.root.element if self.part is None else REAL[self.root.element]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_whole(self) -> bool:
        other = whole(self.root)
        return (self.shape, self.offsets, self.steps, self.part) == (
            other.shape, other.offsets, other.steps, None,
        )  # fmt: skip

    def viewed(
        self, shape: Iterable[Value], steps: Iterable[Steps], offsets: Shape | None = None
    ) -> Array:
        offsets = self.offsets if offsets is None else offsets
        view = Array(self.root, tuple(shape), offsets, tuple(steps), self.part)
        view.read_only, view.placement = self.read_only, self.placement
        return view

    def permuted(self, order: Sequence[int]) -> Array:
        return self.viewed([self.shape[n] for n in order], [self.steps[n] for n in order])


def whole(root: Root) -> Array:
    axes = range(len(root.shape))
    return Array(root, root.shape, (ZERO,) * len(axes), tuple(((axis, ONE),) for axis in axes))


class Counted:
    """What `range`, `zip` and their like give: `count` items, or none if that is negative."""

    __slots__ = ("count", "item", "progression", "recount", "sources")

    def __init__(
        self,
        count: Value,
        item: Callable[[Value], object],
        sources: Sequence[object] = (),
        recount: Callable[[], Value] | None = None,
    ) -> None:
        self.count = count
        self.item = item
        self.sources = sources  # what the items are read from
        self.recount = recount  # the count as it is by now, where a source can change its length
        self.progression: tuple[Value, Value] | None = None  # a range's start and step


class Container(ABC):
    """A list that changes, or a set."""

    kind: type
    block: Block

    @abstractmethod
    def length(self, e: Emitter) -> Value: ...

    @abstractmethod
    def iterated(self, e: Emitter) -> Counted | Sequence[object]: ...

    @abstractmethod
    def as_array(self, e: Emitter, dtype: object = None) -> Array: ...


class Maybe:
    """A value that only some of the paths to here have given."""

    __slots__ = ("is_given", "value")

    def __init__(self, value: object, is_given: Value) -> None:
        self.value = value
        self.is_given = is_given


class MaybeBound(Maybe):
    """On the others, its variable has not been assigned."""


class MaybeNone(Maybe):
    """On the others, it is None."""


def definite(e: Emitter, value: object) -> object:
    """For a use that None has no meaning in."""
    if not isinstance(value, MaybeNone):
        return value
    e.require(value.is_given, "TypeError", f"this is None, where {describe(value.value)} is needed")
    return value.value


def parts_of(value: object) -> Iterator[object]:
    """`value`, and all that it holds or reads from."""
    pending = [value]
    while pending:
        yield (value := pending.pop())
        if isinstance(value, Counted):
            pending += value.sources
        elif isinstance(value, Maybe):
            pending.append(value.value)
        elif isinstance(value, (tuple, list)):
            pending += value


class Records(NamedTuple):
    """An array with a structured dtype, or one record. See `records.py`."""

    dtype: np.dtype[Any]
    bytes: Any


class Listed(NamedTuple):
    """A typed list as an argument: an array of its numbers, or a tuple of such for its tuples."""

    kind: type
    number: str  # among the call's lists; as text, it is compiled in
    columns: Any


class Changed(NamedTuple):
    """The result of a function that changes such lists, and the number and new items of each."""

    result: Any
    lists: Any


class Method(NamedTuple):
    """A library function with its first argument."""

    function: Callable[..., object]
    receiver: object
    name: str


REAL = {Element.c64: Element.f32, Element.c128: Element.f64}
Number = bool | int | float | complex | np.generic
Operand = Scalar | Array


def is_number(value: object) -> TypeGuard[Number]:
    """Whether it is a number that is known while compiling."""
    return isinstance(value, (int, float, complex)) or (
        isinstance(value, np.generic) and not isinstance(value, np.flexible)
    )


def is_constant(value: object) -> bool:
    """Whether all of it is known while compiling."""
    if isinstance(value, (tuple, list)):
        return all(map(is_constant, value))
    return not isinstance(value, (Scalar, Array, Counted, Container, MaybeNone, slice))


def is_sequence(value: object) -> TypeGuard[tuple[object, ...] | list[object]]:
    return isinstance(value, (tuple, list)) and not isinstance(value, Method)


def python_int(value: Value) -> int | Scalar:
    known = known_int(value)
    return Scalar(Element.i64, value, weak=True) if known is None else known


def describe(value: object) -> str:
    """For an error's message."""
    if isinstance(value, Scalar):
        return f"a number of type {value.element.numpy_name}"
    if isinstance(value, Array):
        axes = "axis" if value.rank == 1 else "axes"
        return f"an array of {value.element.numpy_name} with {value.rank} {axes}"
    if isinstance(value, Records):
        return "a record" if value.bytes.rank == 1 else "an array of records"
    if isinstance(value, Counted):
        return "an iterator"
    if isinstance(value, Container):
        return f"a {value.kind.__name__}"
    if isinstance(value, MaybeNone):
        return f"None or {describe(value.value)}"
    if is_sequence(value):
        return f"a {type(value).__name__} of length {len(value)}"
    if value is None or isinstance(value, (int, float, complex, str)):
        return repr(value)
    name = getattr(value, "__name__", None)
    return f"`{name}`" if isinstance(name, str) else f"a {type(value).__name__}"
