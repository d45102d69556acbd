"""Starts a function from its signature, and loops over the batch axes of its arrays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Function, Loop, Region, Value, i64
from fmatic.ir.signature import ArrayType, Derived, Element, Signature, Size, evaluate, product
from fmatic.ir.types import I64, PTR, Type

_OPCODES = {"+": ops.ADD, "-": ops.SUB, "*": ops.MUL, "min": ops.SMIN, "max": ops.SMAX}


def returned_type(signature: Signature) -> Type | None:
    """The type of the lone real scalar result, which needs no pointer."""
    lone = signature.results[0].type if len(signature.results) == 1 else None
    return lone.part if isinstance(lone, Element) and lone.parts == 1 else None


def result_pointers(signature: Signature, function: Function) -> Sequence[Value]:
    end = len(function.params) - len(signature.names)
    return () if returned_type(signature) else function.params[end - len(signature.results) : end]


def combine_sizes(builder: Builder, operator: str, left: Value, right: Value) -> Value:
    """One step of a `Derived` size."""
    if operator != "//":
        return builder.integer(_OPCODES[operator], left, right)
    rounded_up = builder.integer(ops.ASHR, builder.integer(ops.SREM, left, right), 63)
    return builder.add(builder.integer(ops.SDIV, left, right), rounded_up)


class Parameters:
    """A function with an empty body, and what each of its parameters stands for.

    `estimates` are typical values of the signature's names.
    """

    def __init__(self, signature: Signature, estimates: Mapping[str, int] | None = None) -> None:
        returned = returned_type(signature)
        groups = [
            [a.type.part] * a.type.parts if isinstance(a.type, Element) else [PTR]
            for a in signature.arguments
        ]
        types = [type for group in groups for type in group]
        types += [] if returned else [PTR] * len(signature.results)
        body = Region(types + [I64] * len(signature.names))
        params = iter(body.params)
        self.function = Function(signature.name, body, (returned,) if returned else ())
        self.builder = Builder(body)
        self.arguments = [tuple(next(params) for _ in group) for group in groups]
        self.results = [] if returned else [next(params) for _ in signature.results]
        arrays = [*[group[0] for group in self.arguments], *self.results]
        named = zip(arrays, (*signature.arguments, *signature.results), strict=False)
        self.function.names = {param: argument.name for param, argument in named}
        self.estimates = estimates or {}
        self._sizes: dict[Size, Value] = dict(zip(signature.names, params, strict=True))

    def size(self, size: Size) -> Value:
        """Computed once, at the top of the function, so that it is visible everywhere."""
        if isinstance(size, int):
            return i64(size)
        if size not in self._sizes and isinstance(size, Derived):
            left, right = self.size(size.left), self.size(size.right)
            prologue = Builder(Region())
            self._sizes[size] = combine_sizes(prologue, size.operator, left, right)
            body = self.function.body.ops
            place = max(body.index(v.op) + 1 if v.op else 0 for v in (left, right))
            body[place:place] = prologue.region.ops
        return self._sizes[size]

    def loop(self, name: str, count: Size) -> Loop:
        """The attribute of a `for` that runs `count` times."""
        try:
            return Loop(name, estimate=evaluate(count, self.estimates))
        except KeyError:
            return Loop(name)

    @contextmanager
    def over_batch(
        self, shape: Sequence[Size], stacks: Sequence[tuple[ArrayType, int]]
    ) -> Iterator[list[list[tuple[Value, Value]]]]:
        """Builds meanwhile inside loops over `shape`, merged wherever all strides allow.

        Each stack is an array and the number of its leading axes that broadcast to `shape`.
        Gives for each the (subscript, stride) terms that reach the current item.
        """
        terms: list[list[tuple[Value, Value]]] = [[] for _ in stacks]
        with ExitStack() as nest:
            for count, strides in batch_axes(shape, stacks):
                loop = self.builder.for_(self.size(count), loop=self.loop("item", count))
                (index,) = nest.enter_context(self.builder.inside(loop.regions[0]))
                for reach, stride in zip(terms, strides, strict=True):
                    if stride != 0:
                        reach.append((index, self.size(stride)))
            yield terms


def batch_axes(
    shape: Sequence[Size], stacks: Sequence[tuple[ArrayType, int]]
) -> list[tuple[Size, list[Size]]]:
    """The count of each batch loop, outermost first, with every stack's stride along it."""
    axes: list[tuple[Size, list[Size]]] = []
    for axis, count in enumerate(shape, -len(shape)):
        if count == 1:
            continue
        strides = [
            array.byte_strides[axis + rank]
            if axis >= -rank and array.shape[axis + rank] != 1
            else 0
            for array, rank in stacks
        ]
        if axes and axes[-1][1] == [product(count, stride) for stride in strides]:
            count = product(axes.pop()[0], count)
        axes.append((count, strides))
    return axes
